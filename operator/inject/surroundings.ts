import * as z from 'zod';
import { ownersSchema, volumesSchema } from './pod.ts';

const strings = z.record(z.string(), z.string()).nullish().catch(undefined);

export const namespaceSchema = z.object({
  metadata: z.object({ name: z.string(), labels: strings, annotations: strings }),
});

/** An InferenceBackend, cut down to the Service that it names, if any. */
export const backendSchema = z.object({
  metadata: z.object({ name: z.string(), namespace: z.string().optional() }),
  spec: z
    .object({ service: z.object({ name: z.string(), port: z.number().default(11434) }) })
    .optional()
    .catch(undefined),
});

/** A pod with the gate's label, cut down to the fields that show whether a new pod will share its volume. */
export const gatedPodSchema = z.object({
  metadata: z.object({
    name: z.string(),
    namespace: z.string(),
    ownerReferences: ownersSchema,
    deletionTimestamp: z.string().optional(),
  }),
  spec: z.object({ volumes: volumesSchema }),
});

/** The cluster around a pod, as far as the caller knows it. */
export interface Surroundings {
  /** The name of the pod's namespace. A manifest may give none. */
  namespace?: string | undefined;
  /** That Namespace's own metadata. */
  metadata?: z.output<typeof namespaceSchema>['metadata'] | undefined;
  /** Set in admission, where the API server has given the pod its service account by now, if it gives any. */
  admitting?: boolean;
  /** How many pods the workload asks for. Only a manifest shows that. */
  replicas?: number | undefined;
  /** In admission, the gated pods that exist, in every namespace. */
  gatedPods?: Iterable<z.output<typeof gatedPodSchema>>;
  /** The backends of every namespace. */
  backends?: Iterable<z.output<typeof backendSchema>>;
}
