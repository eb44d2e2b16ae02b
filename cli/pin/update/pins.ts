import * as z from 'zod';
import { formatPath } from '../../../core/util/json.ts';
import { deliverySpec } from '../../../crds/src/delivery.ts';
import { PINNED_MODEL } from '../../../crds/src/kinds.ts';
import type { LocatedDocument } from '../../manifests/documents.ts';
import { itemsOf } from '../../manifests/lists.ts';
import type { Diagnostic, Path } from '../../manifests/problem.ts';
import { readResources, valueAt, withoutNulls } from '../../manifests/resources.ts';
import { firstVariable } from '../../manifests/variables.ts';
import { FOLLOW_ANNOTATION } from '../files/branches.ts';
import type { PinFields } from './plan.ts';

export interface WrittenPin extends Pick<LocatedDocument, 'locationOf'> {
  name: string;
  namespace: unknown;
  /** Where the resource is in its document. */
  path: Path;
  pin: PinFields;
}

// The fields are read as written, since a Flux variable's default may not be what the cluster has.
const digests = { digest: z.string().optional(), alsoAccept: z.array(z.string()).optional() };
const fields = z.object({
  ...digests,
  model: z.string(),
  alsoAccept: z.array(z.string()).default([]),
  backends: z.array(
    z.object({ ...digests, name: z.string(), model: z.string().optional(), unverified: z.boolean().default(false) }),
  ),
  delivery: deliverySpec.pick({ manifests: true, repositories: true }).optional(),
});

/** Where a document has PinnedModels: itself, or the items of a List. */
export function pinPaths(document: unknown): Path[] {
  return itemsOf(document).flatMap(({ value, path }) => (valueAt(value, ['kind']) === PINNED_MODEL.kind ? [path] : []));
}

/** The pins that can be updated, and why each other one cannot. */
export function findPins(document: LocatedDocument): { pins: WrittenPin[]; problems: Diagnostic[] } {
  const pins: WrittenPin[] = [];
  // A misspelt kind or a bare list may hide a pin, which would then pass for current.
  const problems = readResources(document).problems.filter(({ path = [] }) => ['', 'kind'].includes(formatPath(path)));
  for (const path of pinPaths(document.value)) {
    const locationOf = (inner: Path) => document.locationOf([...path, ...inner]);
    const value = valueAt(document.value, path);
    const errors = readResources({ value, locationOf }, new Map()).problems.filter(({ warning }) => !warning);
    problems.push(...errors);
    if (errors.length > 0) continue;

    const name = String(valueAt(value, ['metadata', 'name']));
    const spec = withoutNulls(valueAt(value, ['spec']));
    const { data: pin, error } = fields.safeParse(spec);
    const read = pin
      ? [pin, ...pin.backends].flatMap(({ model, digest, alsoAccept = [] }) => [model, digest, ...alsoAccept])
      : error.issues.map((issue) => valueAt(spec, issue.path));
    const variable = read.map(firstVariable).find(Boolean);
    if (pin && !variable) {
      const follow = z
        .string()
        .optional()
        .catch(undefined)
        .parse(valueAt(value, ['metadata', 'annotations', FOLLOW_ANNOTATION]));
      pins.push({
        name,
        namespace: valueAt(value, ['metadata', 'namespace']),
        path,
        pin: { ...pin, follow },
        locationOf,
      });
    } else {
      const message = `${name} is skipped, as it holds ${variable ?? 'a variable'}: update it by hand`;
      problems.push({ ...locationOf(['spec']), message, warning: true });
    }
  }
  return { pins, problems };
}
