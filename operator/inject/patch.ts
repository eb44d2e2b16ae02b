import type { Pod } from './pod.ts';

export interface Addition {
  op: 'add';
  /** A JSON Pointer from the root of the pod, or of the pod template. */
  path: string;
  value: unknown;
}

export type Injection =
  /** The patch is empty for a pod that has it all already. */
  | { outcome: 'injected'; patch: Addition[]; warnings: string[] }
  | { outcome: 'skipped'; warnings: string[] }
  | { outcome: 'denied'; reason: string };

export function denied(reason: string): Injection {
  return { outcome: 'denied', reason };
}

/** The pod must have `metadata` by then. Adding a key that is there replaces its value. */
export function addMetadata(
  { metadata }: Pod,
  field: 'labels' | 'annotations',
  values: Record<string, string>,
): Addition[] {
  const entries = Object.entries(values);
  if (entries.length > 0 && !metadata?.[field]) return [add(`/metadata/${field}`, values)];
  return entries.map(([key, value]) => add(`/metadata/${field}/${key.replace('/', '~1')}`, value));
}

export function append(path: string, present: unknown[] | null | undefined, values: readonly object[]): Addition[] {
  if (values.length === 0) return [];
  return present ? values.map((value) => add(`${path}/-`, value)) : [add(path, values)];
}

export function add(path: string, value: unknown): Addition {
  return { op: 'add', path, value: structuredClone(value) };
}

/** Appends to one of the pod's lists those of `wanted` whose names it lacks. */
export function appendMissing(
  pod: Pod,
  list: 'volumes' | 'imagePullSecrets',
  wanted: readonly { name: string }[],
): Addition[] {
  const present = pod.spec[list];
  const missing = wanted.filter(({ name }) => !present?.some((entry) => entry.name === name));
  return append(`/spec/${list}`, present, missing);
}

export function addPullSecrets(pod: Pod, names: readonly string[] = []): Addition[] {
  const secrets = [...new Set(names)].map((name) => ({ name }));
  return appendMissing(pod, 'imagePullSecrets', secrets);
}

export function addInitContainer(pod: Pod, index: number, container: object): Addition {
  return pod.spec.initContainers
    ? add(`/spec/initContainers/${index}`, container)
    : add('/spec/initContainers', [container]);
}
