import * as z from 'zod';
import { injectPod } from '../inject/inject.ts';
import type { SidecarSettings } from '../inject/settings.ts';
import type { Surroundings } from '../inject/surroundings.ts';

export const reviewSchema = z.object({
  request: z.object({
    uid: z.string(),
    kind: z.object({ kind: z.string() }),
    operation: z.string(),
    namespace: z.string().default(''),
    object: z.unknown(),
  }),
});

type AdmissionRequest = z.output<typeof reviewSchema>['request'];

interface AdmissionResponse {
  allowed: boolean;
  status?: { code: number; message: string };
  patchType?: 'JSONPatch';
  patch?: string;
  warnings?: string[];
}

export interface WebhookPolicy {
  sidecar: SidecarSettings;
  /** The operator's own. */
  namespace: string;
  /** Answers from memory. */
  surroundings(namespace: string): Surroundings;
}

export function review(
  request: AdmissionRequest,
  { sidecar, namespace, surroundings }: WebhookPolicy,
): AdmissionResponse {
  // The webhook's selectors leave these out too. Were they edited, the operator's pods could come to depend on it.
  const exempt = request.namespace === namespace || request.namespace === 'kube-system';
  if (exempt || request.kind.kind !== 'Pod' || request.operation !== 'CREATE') return { allowed: true };

  const around = surroundings(request.namespace);
  const injection = injectPod(request.object, sidecar, { ...around, admitting: true });
  if (injection.outcome === 'denied') return { allowed: false, status: { code: 400, message: injection.reason } };
  const warnings = injection.warnings.map((warning) => `modelpin: ${warning}`);
  if (injection.outcome === 'skipped' || injection.patch.length === 0) return { allowed: true, warnings };
  if (!around.metadata)
    warnings.push(
      `modelpin: namespace ${request.namespace} has not been read yet, so its annotations gave no defaults`,
    );
  const patch = Buffer.from(JSON.stringify(injection.patch)).toString('base64');
  return { allowed: true, warnings, patchType: 'JSONPatch', patch };
}
