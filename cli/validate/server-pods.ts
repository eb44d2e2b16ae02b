// Finds the pods among the files that run a server, or ask for a gate.
import * as z from 'zod';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { chooseContainer } from '../../operator/inject/gated/choose.ts';
import { type Pod, placeOf, podSchema } from '../../operator/inject/pod.ts';
import { findWorkloads } from '../inject/workloads.ts';
import type { LocatedDocument } from '../manifests/documents.ts';
import { itemsOf } from '../manifests/lists.ts';
import type { Diagnostic, Path } from '../manifests/problem.ts';
import { valueAt } from '../manifests/resources.ts';
import { firstVariable } from '../manifests/variables.ts';

interface Written {
  name: string;
  place: Omit<Diagnostic, 'message'>;
}

export interface ServerPod {
  /** Undefined if the files do not show it. */
  namespace: string | undefined;
  /** The value of the gate's label. */
  gate: Written | undefined;
  /** The image of the one container that runs the server. */
  image: Written | undefined;
  /** The Services among the files that select it. */
  services: string[];
}

const service = z.object({
  kind: z.literal('Service'),
  metadata: z.object({ name: z.string(), namespace: z.string().optional() }),
  spec: z.object({ selector: z.record(z.string(), z.string()).refine((labels) => Object.keys(labels).length > 0) }),
});

export function serverPods(documents: readonly LocatedDocument[]): ServerPod[] {
  const services = documents
    .flatMap(({ value }) => itemsOf(value))
    .flatMap(({ value }) => service.safeParse(value).data ?? []);
  return documents.flatMap(({ value, locationOf }) =>
    findWorkloads(value).map(({ namespace, path: root, pod }): ServerPod => {
      function written(steps: Path | undefined): Written | undefined {
        const name = steps && valueAt(pod, steps);
        const path = [...root, ...(steps ?? [])];
        return typeof name === 'string' ? { name, place: { ...locationOf(path), path } } : undefined;
      }
      const selecting = services.filter(
        ({ metadata, spec }) =>
          metadata.namespace === namespace &&
          Object.entries(spec.selector).every(([key, label]) => valueAt(pod, ['metadata', 'labels', key]) === label),
      );
      const parsed = podSchema.safeParse(pod).data;
      return {
        namespace: firstVariable(namespace) ? undefined : namespace,
        gate: written(['metadata', 'labels', GATE_LABEL]),
        image: written(parsed && imagePath(parsed)),
        services: selecting.map(({ metadata }) => metadata.name),
      };
    }),
  );
}

function imagePath(pod: Pod): Path | undefined {
  const { value: container } = chooseContainer(pod, pod.metadata?.annotations?.['modelpin.dev/gate-container']);
  return container && ['spec', ...placeOf(pod, container), 'image'];
}
