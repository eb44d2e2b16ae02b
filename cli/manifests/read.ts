import { isDeepStrictEqual } from 'node:util';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { formatPath } from '../../core/util/json.ts';
import { GROUP, KINDS } from '../../crds/src/kinds.ts';
import { type ParsedDocument, parseDocuments } from './documents.ts';
import { findSources, type InputFile } from './files.ts';
import { isHelmTemplate, RENDER_CHART } from './helm.ts';
import { type Diagnostic, formatPlace } from './problem.ts';
import { type DeclaredResource, merge, type ReadResult, readResources } from './resources.ts';
import { readText } from './text.ts';
import type { Variables } from './variables.ts';

/** A resource with its namespace settled. The compiler takes it as it is. */
export interface KubeManifest extends Pick<DeclaredResource, 'kind' | 'spec' | 'written' | 'locationOf'> {
  metadata: { name: string; namespace: string };
  /** Neither the resource nor the caller named its namespace. */
  namespaceGuessed?: boolean;
}

export interface ManifestSet {
  manifests: KubeManifest[];
  problems: Diagnostic[];
  files: number;
  /** Documents of any kind, from the files that mention our resources, a gate or Ollama. */
  documents: ParsedDocument[];
  /** False if a problem may hide a resource, such as a syntax error or a missing name. */
  whole: boolean;
  /** False if a template or a variable may stand for a resource that seems to be missing. */
  rendered: boolean;
}

/** The group counts only as an apiVersion: any chart's Deployment may carry our inject label. */
const MENTIONS_US = new RegExp(`apiVersion\\W*${GROUP}|\\b(${KINDS.map(({ kind }) => kind).join('|')})\\b`, 'i');

/**
 * Reads every resource of ours under these paths, and checks each by itself. With `variables` they are a repository,
 * which Flux and Helm have yet to render; with none, they must be fit to serve as they are.
 */
export async function readManifests(
  paths: readonly string[],
  namespace?: string,
  variables?: Variables,
): Promise<ManifestSet> {
  const sources = await findSources(paths);
  const results: ReadResult[] = [];
  const documents: ParsedDocument[] = [];
  for (const source of sources) {
    const file = await readDocuments(source, Boolean(variables));
    results.push({ resources: [], problems: file.problems });
    for (const document of file.documents) results.push(readResources(document, variables));
    documents.push(...file.documents, ...(variables && file.skipped ? serverDocuments(source.path, file.skipped) : []));
  }
  const { resources, problems } = merge(results);

  const whole = !problems.some(
    ({ path = [], warning }) => !warning && /^(kind|metadata(\.name)?)?$/.test(formatPath(path)),
  );
  const rendered = !problems.some(
    ({ path = [], warning }) => warning && /^(metadata\.name(space)?)?$/.test(formatPath(path)),
  );
  const fallback = namespace ?? onlyNamespace(resources) ?? 'default';
  const manifests = new Map<string, KubeManifest>();
  for (const { name, namespace: own, ...resource } of resources) {
    const metadata = { name, namespace: own ?? fallback };
    const title = `${resource.kind} ${metadata.namespace}/${name}`;
    const first = manifests.get(title);
    const guess = namespace === undefined && !own && { namespaceGuessed: true };
    if (!first) manifests.set(title, { ...resource, metadata, ...guess });
    // An identical copy is harmless, and pinning two models of one server yields one.
    else if (first.spec && resource.spec && !isDeepStrictEqual(first.spec, resource.spec)) {
      const path = ['metadata', 'name'];
      const message = `${title} is also at ${formatPlace(first.locationOf(path))}, with another spec: remove or rename one`;
      problems.push({ ...resource.locationOf(path), path, message });
    }
  }
  return { manifests: [...manifests.values()], problems, files: sources.length, documents, whole, rendered };
}

/** A file that holds none of our resources is not ours to find fault with, so one that cannot be read is passed over. */
function serverDocuments(file: string, text: string): ParsedDocument[] {
  const mayConcernServer = text.includes(GATE_LABEL) || /ollama/i.test(text);
  return mayConcernServer && !isHelmTemplate(text, true) ? parseDocuments(file, text).documents : [];
}

/** A file with none of our resources gives only its text, as `skipped`. An `unrendered` file may be a Helm template. */
export async function readDocuments(
  { path, named, chart }: InputFile,
  unrendered: boolean,
): Promise<{ documents: ParsedDocument[]; problems: Diagnostic[]; bytes?: Buffer | undefined; skipped?: string }> {
  const { file, text, bytes, problem } = await readText(path);
  // A repository is full of files that are not YAML for all their name, such as Helm templates.
  if (!named && bytes && !mentionsUs(bytes)) return { documents: [], problems: [], skipped: text };
  if (problem) return { documents: [], problems: [problem] };
  if (isHelmTemplate(text, Boolean(unrendered && chart))) {
    const warning = unrendered && !named;
    const message = `a Helm template${warning ? ', so it is skipped' : ''}: ${RENDER_CHART}`;
    return { documents: [], problems: [{ file, message, warning }] };
  }
  return { ...parseDocuments(file, text), bytes };
}

/** Searches the bytes, so that a file of ours that is not valid text is reported, not skipped. UTF-16 pads with NULs. */
function mentionsUs(bytes: Buffer): boolean {
  return MENTIONS_US.test(bytes.toString('latin1').replaceAll('\0', ''));
}

function onlyNamespace(resources: readonly DeclaredResource[]): string | undefined {
  const [only, another] = new Set(resources.flatMap(({ namespace }) => namespace ?? []));
  return another === undefined ? only : undefined;
}
