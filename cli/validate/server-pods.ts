// Finds the pods among the files that run Ollama, or ask for a gate.
import * as z from 'zod';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { isObject } from '../../core/util/json.ts';
import { findOllama } from '../../operator/inject/ollama.ts';
import { type Pod, podSchema } from '../../operator/inject/pod.ts';
import { findWorkloads } from '../inject/workloads.ts';
import type { LocatedDocument } from '../manifests/documents.ts';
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
  /** That of the one container that runs Ollama's server. */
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
    .flatMap(({ value }): unknown[] => (isObject(value) && Array.isArray(value.items) ? value.items : [value]))
    .flatMap((value) => service.safeParse(value).data ?? []);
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
  const named = valueAt(pod, ['metadata', 'annotations', 'modelpin.dev/gate-container']);
  const servers = findOllama(pod).map(({ container }) => container);
  const [only, another] = (['initContainers', 'containers'] as const).flatMap((list) =>
    (pod.spec[list] ?? []).flatMap((container, index) => {
      // An init container that runs Ollama to pull a model has ended before the pod serves.
      const keepsRunning = list === 'containers' || container.restartPolicy === 'Always';
      const isServer = named === undefined ? servers.includes(container) : container.name === named;
      return keepsRunning && isServer ? [['spec', list, index, 'image']] : [];
    }),
  );
  return another ? undefined : only;
}
