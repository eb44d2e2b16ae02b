// All that a gate needs of the server behind it. `ollama/` and `llama/` each implement it.

import type { Stamp } from '../core/store/stamp.ts';
import type { DeliveryReport } from '../core/table/delivery.ts';
import type { Table } from '../core/table/table.ts';
import type { Dialer } from '../core/upstream/dialer.ts';
import type { Listing, LoadedModel, Tags } from '../core/upstream/ollama-api.ts';
import type { HttpApi, Middleware } from '../proxy/listeners/http/api.ts';
import type { ProxyState } from '../proxy/pipeline/context.ts';
import type { Verified } from '../proxy/pipeline/pinned-connection.ts';
import type { Protocol, Session } from '../proxy/protocols/protocol.ts';
import type { RouteTable } from '../proxy/routing/route-table.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';
import type { Crashes } from './callers/crashes.ts';
import type { DeliveryOptions } from './delivery/options.ts';
import type { FairQueue, QueueLimits } from './queue/fair-queue.ts';
import type { Visibility } from './routes/rows.ts';

export interface GatedServer {
  /** For messages. */
  readonly name: string;
  readonly protocol: Protocol;
  readonly limits: Pick<QueueLimits, 'fits' | 'sendsAhead'>;
  /** Routes of its own, which replace any shared ones. */
  readonly routes: HttpApi['routes'];
  /** Wraps every route. */
  readonly middleware?: Middleware;
  /** Whether each delivered pin has held or has failed for good. */
  readonly settled: boolean;
  /** How many requests it runs at once for a model, by canonical name. Undefined if that cannot be learnt. */
  slots(model: string): number | undefined;
  /** Whether this version forgets a conversation's prompt when another request takes its slot. */
  losesCache(runtime: string | undefined): boolean;
  /** Fails with an UpstreamError while the server is down. */
  version(): Promise<string>;
  /** The models that it has, as they would answer a caller who accepts these digests. */
  installed(table: RouteTable, accepted: Accepted): Promise<Installed>;
  loaded(): Promise<LoadedModel[]>;
  /** The checks of one request. */
  checker(accepted: Accepted, purpose: Purpose): Checker;
  report(table: RouteTable | undefined): Promise<DeliveryReport>;
  /** The file that has this hash, unless it is known to be corrupt. */
  blob(digest: string): Stamp | undefined;
  manifest(model: string): Promise<string | undefined>;
  metrics(): string;
  load(table: Table): void;
  close(): void;
}

/** What a server's implementation is given. `state` and `queue` exist only once it has been made. */
export interface ServerParts extends Pick<DeliveryOptions, 'sources' | 'preload' | 'log' | 'times' | 'downloadTimes'> {
  url: string;
  dial: Dialer;
  crashes: Crashes;
  store: string | undefined;
  stateDir: string | undefined;
  state(): ProxyState;
  queue(): FairQueue;
}

export interface Installed extends Pick<Visibility, 'isRefused'> {
  tags: Tags;
  /** Finds out what a row lacks of its model's card, for this list or a later one. */
  describe?(listing: Listing): Promise<unknown>;
}

/** The digests that the asking sidecar's table accepts. */
export type Accepted = readonly string[] | null | undefined;

export function allows(accepted: Accepted, digest: string): boolean {
  return accepted?.includes(digest) ?? true;
}

/** A question loads no model. A control prompt follows a request that failed, and still holds its model. */
export type Purpose = 'prompt' | 'control' | 'question';

/** It never waits for hashing, a move or a repair: `verify` throws NotReady, and the queue waits. */
export abstract class Checker {
  /** True while the work that the last NotReady named goes on. */
  waits = false;

  /** Whether a check now would only throw NotReady. */
  abstract isBlocked(target: RouteTarget): boolean;

  protected abstract check(session: Session, target: RouteTarget): Promise<Verified>;

  readonly verify = async (session: Session, target: RouteTarget): Promise<Verified> => {
    try {
      return await this.check(session, target);
    } catch (error) {
      if (!(error instanceof NotReady)) throw error;
      const ended = (): void => {
        this.waits = false;
      };
      this.waits = true;
      error.until.then(ended, ended);
      throw error;
    }
  };
}

/** The model cannot be checked before `until` has settled. The request gives back its slot, and waits in the queue. */
export class NotReady extends Error {
  readonly until: Promise<unknown>;

  constructor(until: Promise<unknown>) {
    super('the model is not ready');
    this.until = until;
  }
}
