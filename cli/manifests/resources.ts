import * as z from 'zod';
import { formatPath, isObject, type JsonObject } from '../../core/util/json.ts';
import { depthIssues, withBoundedDepth } from '../../crds/src/depth.ts';
import { API_VERSION, GROUP, KINDS, type Kind } from '../../crds/src/kinds.ts';
import { closest } from '../suggest.ts';
import type { LocatedDocument } from './documents.ts';
import { itemsOf } from './lists.ts';
import { wording } from './messages.ts';
import { metadata } from './metadata.ts';
import type { Diagnostic, Path } from './problem.ts';
import { unknownFields } from './unknown-fields.ts';
import { firstVariable, substitute, type Variables } from './variables.ts';

/** One of our resources, as a file has it. An invalid one is kept, so that references to it still resolve. */
export interface DeclaredResource extends Pick<LocatedDocument, 'locationOf'> {
  kind: string;
  name: string;
  namespace: string | undefined;
  /** The spec with its defaults filled in; undefined if it is invalid, or needs a variable that has no value. */
  spec: unknown;
  /** The spec, unchecked. */
  written: unknown;
}

export interface ReadResult {
  resources: DeclaredResource[];
  problems: Diagnostic[];
}

const NO_SUBSTITUTION = 'kustomize.toolkit.fluxcd.io/substitute';

const KIND_NAMES = KINDS.map(({ kind }) => kind);

/** Our resources in one document, be it one of them, a List, or something else. With no `variables`, `$` is text. */
export function readResources(document: LocatedDocument, variables?: Variables): ReadResult {
  const items = itemsOf(document.value).map(({ value, path }) =>
    readItem({ value, locationOf: (inner) => document.locationOf([...path, ...inner]) }, variables),
  );
  return merge(items);
}

function readItem(document: LocatedDocument, variables: Variables | undefined): ReadResult {
  const { value } = document;
  if (Array.isArray(value) && value.some((item) => isObject(item) && isOurs(item))) {
    return refuse(document, [], 'kubectl takes no bare list: put --- between the resources, or use kind: List');
  }
  if (!isObject(value) || !isOurs(value)) return merge([]);

  const kind = KINDS.find((known) => known.kind === value.kind);
  if (kind) return readResource(document, value, kind, optsOut(value) ? undefined : variables);
  const meant = typeof value.kind === 'string' && closest(value.kind, KIND_NAMES);
  return refuse(document, ['kind'], `must be ${KIND_NAMES.join(' or ')}${meant ? `; did you mean ${meant}?` : ''}`);
}

export function merge(results: readonly ReadResult[]): ReadResult {
  return {
    resources: results.flatMap(({ resources }) => resources),
    problems: results.flatMap(({ problems }) => problems),
  };
}

/** The group or the kind is enough: a resource that was skipped for a typo in the other would pass as valid. */
function isOurs({ apiVersion, kind }: JsonObject): boolean {
  const is = (value: unknown, name: string) => typeof value === 'string' && value.toLowerCase() === name.toLowerCase();
  const group = typeof apiVersion === 'string' && apiVersion.split('/')[0];
  return is(group, GROUP) || KIND_NAMES.some((name) => is(kind, name));
}

function optsOut({ metadata }: JsonObject): boolean {
  const { labels, annotations } = isObject(metadata) ? metadata : {};
  return [labels, annotations].some((map) => isObject(map) && map[NO_SUBSTITUTION] === 'disabled');
}

function readResource(
  { locationOf }: LocatedDocument,
  source: JsonObject,
  { kind, spec }: Kind,
  variables?: Variables,
): ReadResult {
  const schema = z.object({
    apiVersion: z.literal(API_VERSION, `must be ${API_VERSION}`),
    kind: z.string(),
    metadata,
    spec,
    status: z.unknown().optional(),
  });
  const bounded = withBoundedDepth(source);
  const value = withoutNulls(variables ? substitute(bounded, variables) : bounded);
  const written = isObject(value) ? value : {};
  const unknown = unknownFields(schema, value);
  const { data, error } = schema.safeParse(value, { error: wording });

  // A misspelt field is also a missing one; saying so twice would hide the cause.
  const explained = new Set(unknown.flatMap(({ meant }) => (meant ? formatPath(meant) : [])));
  const issues = (error?.issues ?? []).filter(
    ({ path, message }) => !(message.startsWith('is required') && explained.has(formatPath(path))),
  );
  const problems = [
    ...unknown.map(({ path, message }) => ({ path, message })),
    ...depthIssues(source.spec).map(({ path, message }) => ({ path: ['spec', ...path], message })),
    ...issues.map(({ path, message }) => {
      const variable = variables && firstVariable(valueAt(value, path));
      if (!variable) return { path, message };
      const advice = `not checked, as it holds ${variable}: give its value with --var NAME=VALUE`;
      return { path, message: advice, warning: true };
    }),
  ].map((problem): Diagnostic => ({ ...locationOf(problem.path), ...problem }));

  const { name, namespace } = isObject(written.metadata) ? written.metadata : {};
  if (typeof name !== 'string') return { resources: [], problems };
  const home = typeof namespace === 'string' && namespace !== '' ? namespace : undefined;
  // A variable in the metadata leaves the spec fit to be checked against others.
  const valid = problems.every(({ warning }) => warning);
  const checked = valid ? (data?.spec ?? spec.safeParse(written.spec).data) : undefined;
  return { resources: [{ kind, name, namespace: home, spec: checked, written: written.spec, locationOf }], problems };
}

export function valueAt(root: unknown, path: Path): unknown {
  return path.reduce((parent, step) => Reflect.get(Object(parent), step), root);
}

/** kubectl takes `field:` with no value as no field, even a misspelt one. */
export function withoutNulls(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutNulls);
  if (!isObject(value)) return value;
  const given = Object.entries(value).filter(([, child]) => child !== null);
  return Object.fromEntries(given.map(([key, child]) => [key, withoutNulls(child)]));
}

function refuse({ locationOf }: LocatedDocument, path: Path, message: string): ReadResult {
  return { resources: [], problems: [{ ...locationOf(path), path, message }] };
}
