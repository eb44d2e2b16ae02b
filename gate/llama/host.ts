import type { Stamp } from '../../core/store/stamp.ts';
import type { PinReport, UnpinnedModel } from '../../core/table/delivery.ts';
import type { Target } from '../../core/table/schema.ts';
import type { Table } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { Work } from '../queue/next.ts';
import type { Accepted } from '../server.ts';
import { NotReady } from '../server.ts';
import type { Props } from './api.ts';
import type { Child } from './frozen.ts';
import type { Instance } from './instance.ts';
import { identityOf } from './instance.ts';
import type { ServedModel, Standing } from './served-model.ts';
import type { LlamaTransport } from './transport.ts';

/** One way in which llama-server holds models: one that it was started with, llama-swap's, or a router's. */
export interface Host {
  /** Whether each pin has held or has failed for good. */
  readonly settled: boolean;
  /** Looks at the server now. Fails with an UpstreamError if it is down. */
  version(): Promise<string>;
  /** By canonical name. */
  slots(model: string): number;
  fits(next: Work, running: readonly Work[]): boolean;
  /** By what is known, with no model loaded to find out. */
  standing(target: Target, accepted: Accepted): Standing;
  /** Whether `take` would only throw NotReady. */
  isBlocked(target: Target): boolean;
  /** Has the model loaded, and checks it. Throws NotReady, or an UpstreamError. */
  take(transport: LlamaTransport, target: Target, accepted: Accepted, isControl: boolean): Promise<Hold>;
  /** The process that has this model in memory now. */
  running(target: Target): Instance | undefined;
  /** The child processes that have loaded this model. Fails if their parent does not answer. */
  children(target: Target): Promise<Child[]>;
  reports(): PinReport[];
  unpinned?(): UnpinnedModel[];
  blob(digest: string): Stamp | undefined;
  metrics(): string;
  load(table: Table): void;
  close(): void;
}

/** A request's use of a checked process. */
export interface Hold {
  instance: Instance;
  model: ServedModel;
  /** Fails unless the same process still has the same files. */
  confirm(): Promise<void>;
  /** Has the model unloaded once nobody uses it. Only a router can. */
  unload?(): void;
  release?(): void;
}

/** Throws unless the pin can be served now. */
export function modelOf({ model, problem, pending }: Standing, target: Pick<Target, 'model'>): ServedModel {
  if (pending) throw new NotReady(pending);
  if (problem) throw new UpstreamError('drift', `${target.model} is not served: ${problem.message}`);
  return model;
}

/** The check after an answer. `props` are those that its address gives now, if it was asked. */
export function confirmSame(instance: Instance, model: ServedModel, props: Props | undefined): void {
  if (props && identityOf(props) !== instance.identity) {
    throw new UpstreamError('unreachable', 'llama-server was restarted during the request');
  }
  const drift = driftOf(instance, model);
  if (drift) throw drift;
}

export function driftOf(instance: Instance, { lock }: ServedModel): UpstreamError | undefined {
  if (!lock || instance.judge([lock]).model) return undefined;
  return new UpstreamError('drift', 'a file of the model changed on disk during the request');
}
