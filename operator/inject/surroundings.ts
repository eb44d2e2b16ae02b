import * as z from 'zod';
import { ownersSchema, volumesSchema } from './pod.ts';

const strings = z.record(z.string(), z.string()).nullish().catch(undefined);

export const namespaceSchema = z.object({
  metadata: z.object({ name: z.string(), labels: strings, annotations: strings }),
});
export type Namespace = z.output<typeof namespaceSchema>;

/** Of an InferenceBackend, only the Service that it names, if it does. */
export const backendSchema = z.object({
  metadata: z.object({ name: z.string(), namespace: z.string().optional() }),
  spec: z
    .object({ service: z.object({ name: z.string(), port: z.number().default(11434) }) })
    .optional()
    .catch(undefined),
});
export type Backend = z.output<typeof backendSchema>;

/** Of a pod that has the gate's label, what shows whether a new pod will share its volume. */
export const gatedPodSchema = z.object({
  metadata: z.object({
    name: z.string(),
    namespace: z.string(),
    ownerReferences: ownersSchema,
    deletionTimestamp: z.string().optional(),
  }),
  spec: z.object({ volumes: volumesSchema }),
});
export type GatedPod = z.output<typeof gatedPodSchema>;

/** What injection uses besides the pod, as far as the caller knows it. */
export interface Surroundings {
  /** The name of the pod's namespace. A manifest may give none. */
  namespace?: string | undefined;
  /** That Namespace's own metadata. */
  metadata?: Namespace['metadata'] | undefined;
  /** Set in admission, where the API server has given the pod its service account by now, if it gives any. */
  admitting?: boolean;
  /** How many pods the workload asks for. Only a manifest shows that. */
  replicas?: number | undefined;
  /** In admission, those that exist, in every namespace. */
  gatedPods?: Iterable<GatedPod>;
  /** Those of every namespace. */
  backends?: Iterable<Backend>;
}
