import type { Container, Pod } from './pod.ts';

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

/** `path` is the container's. `modelpin inject` removes no text, so a `valueFrom` that is replaced is set to null. */
export function setVariables(path: string, { env }: Container, values: Record<string, string>): Addition[] {
  const entries = Object.entries(values).map(([name, value]) => ({ name, value }));
  const indexOf = (name: string) => env?.findLastIndex((entry) => entry.name === name) ?? -1;
  const replaced = entries.flatMap(({ name, value }) => {
    const index = indexOf(name);
    if (index < 0) return [];
    const entry = `${path}/env/${index}`;
    return [add(`${entry}/value`, value), ...(env?.[index]?.valueFrom ? [add(`${entry}/valueFrom`, null)] : [])];
  });
  const added = entries.filter(({ name }) => indexOf(name) < 0);
  return [...replaced, ...append(`${path}/env`, env, added)];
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
