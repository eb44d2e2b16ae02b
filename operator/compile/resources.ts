import type { V1ServiceSpec } from '@kubernetes/client-node';

/** As much of a stored object as the compiler reads. The spec is unchecked: it may predate today's rules. */
export interface Resource {
  metadata: { name: string; namespace: string; creationTimestamp?: string | undefined };
  spec?: unknown;
}

export interface Service {
  metadata: { name: string; namespace: string };
  /** Linkerd's annotation. */
  opaquePorts?: string;
  spec?: Pick<V1ServiceSpec, 'type' | 'clusterIP' | 'externalName' | 'ipFamilies' | 'selector' | 'ports'>;
}

export interface Namespace {
  name: string;
  labels: Readonly<Record<string, string>>;
}

/** Why something cannot be used. The reason is for a condition; the message says what to change. */
export interface Problem {
  reason: string;
  message: string;
}

export type Resolved<T> = { value: T; problem?: undefined } | { value?: undefined; problem: Problem };

export function failed(reason: string, message: string): { value?: undefined; problem: Problem } {
  return { problem: { reason, message } };
}
