import type { MeshName } from '../../core/table/mesh.ts';
import type { ModelStatus } from '../../crds/src/status.ts';
import type { CompiledModel } from '../compile/model.ts';
import type { BackendProbe } from '../probes/probe.ts';
import type { TablePresence } from '../tables/snapshot.ts';

/** The facts about a model on one of its backends. */
export interface TargetFacts {
  lastProbe: BackendProbe;
  /** The models that load the same weights there, itself included. */
  sameWeights: readonly CompiledModel[];
  /** The table of this backend's gate lacks the pin's `delivery`. */
  noRoomForDelivery?: boolean | undefined;
}

export interface ModelFacts {
  model: CompiledModel;
  /** In the order of `model.targets`. Undefined for one that did not compile. */
  targets: readonly (TargetFacts | undefined)[];
  delivery: TablePresence;
  /** The last status, if it is of this generation. */
  stored?: ModelStatus | undefined;
  /** The meshes that its consumers' namespaces are in. */
  meshes?: readonly MeshName[] | undefined;
  /** The pin's repositories that are outside allowedRegistries. */
  notAllowed?: readonly string[] | undefined;
}
