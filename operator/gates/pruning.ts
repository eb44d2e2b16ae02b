import type { ModelStatus } from '../../crds/src/status.ts';
import type { Stored } from '../kube/objects.ts';

/** Until a pin serves from the backends that it names now, one that it named before may have the only copy. */
export function isInPlace({ metadata, status }: Stored<ModelStatus>): boolean {
  const { observedGeneration, conditions = [] } = status ?? {};
  const statusOf = (wanted: string) => conditions.find(({ type }) => type === wanted)?.status;
  return (
    observedGeneration === metadata.generation &&
    statusOf('Ready') === 'True' &&
    (statusOf('Converged') ?? 'True') === 'True'
  );
}
