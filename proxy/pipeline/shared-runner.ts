import { Connection } from '../../core/upstream/connection.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import {
  type Launch,
  type RunnerUse,
  SHARED_RUNNER_ADVICE,
  serves,
  sharesLaunches,
} from '../../core/upstream/launch.ts';
import { expireRunner, type LoadedModel, readLoaded, readTags } from '../../core/upstream/ollama-api.ts';
import { rowsOf } from '../../core/upstream/pin.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { poll } from '../../core/util/poll.ts';
import { type Inference, isUnload } from '../inference.ts';
import { wasExpiredAt } from '../runners/unload.ts';
import type { ProxyState } from './context.ts';
import type { PinnedConnection } from './pinned-connection.ts';

const LONGEST_WAIT_MS = 250;
/** From 0.32.4, Ollama lists its runners only once none is loading. The stall detector notices a dead server. */
export const UNTIL_LOADED = { timeoutMs: Number.POSITIVE_INFINITY };

/** One attempt's view of the runner on its model's weights. */
export class SharedRunner implements RunnerUse {
  readonly launch: Launch;
  readonly guarded: boolean;
  readonly #state: ProxyState;
  readonly #pinned: PinnedConnection;
  readonly #connection: Connection;
  /** When the server was found to have no runner that is wrong for this model. */
  #clearAt = 0;

  private constructor(state: ProxyState, pinned: PinnedConnection, connection: Connection, use: RunnerUse) {
    this.launch = use.launch;
    this.guarded = use.guarded;
    this.#state = state;
    this.#pinned = pinned;
    this.#connection = connection;
  }

  /** Undefined where no runner is shared in this way. */
  static of(
    state: ProxyState,
    pinned: PinnedConnection,
    request: Inference,
  ): Promise<SharedRunner | undefined> | undefined {
    const { listing, runtime } = pinned.check;
    const { transport } = pinned.session;
    if (!listing || !runtime || !(transport instanceof Connection)) return undefined;
    if (!sharesLaunches(runtime) || isUnload(request)) return undefined;
    return state.launches.ofName(transport, scopeOf(pinned), rowsOf(listing)).then((launch) => {
      if (!launch) return undefined;
      const drafts = launch.drafts || Boolean(pinned.endpoint.target.spec.runnerOptions?.draft_num_predict);
      const guarded = request.kind !== 'embedding' && (launch.template !== 'go' || drafts);
      return new SharedRunner(state, pinned, transport, { launch, guarded });
    });
  }

  /** Has Ollama unload a runner that is wrong for this model, which it does once that runner's answers have ended. */
  async clear(timeoutMs: number): Promise<void> {
    let hasWaited = false;
    const isClear = async (): Promise<boolean> => {
      if (!(await this.#isWrong())) return true;
      hasWaited = true;
      await this.#watched(this.#expire());
      return false;
    };
    if (!(await poll(isClear, { until: performance.now() + timeoutMs, longestWaitMs: LONGEST_WAIT_MS }))) {
      throw this.#error(`is still in use after ${formatDuration(timeoutMs)}`);
    }
    this.#clearAt = performance.now();
    // The check of the pin has to be a recent one when the prompt goes.
    if (hasWaited) await this.#pinned.confirm();
  }

  /** Fails if a wrong runner has appeared since `clear`, as it may then have answered. */
  async confirm(): Promise<void> {
    if (!(await this.#isWrong()) && this.#wrongAt() <= this.#clearAt) return;
    throw this.#error('may have answered').with({ wrongRunner: true });
  }

  async #isWrong(): Promise<boolean> {
    const { server } = this.#pinned.endpoint;
    const askedAt = performance.now();
    const wrong = await this.#watched(this.#look());
    // This attempt will unload it, so others that it may be answering would not find it afterwards.
    if (wrong && !server.balanced) server.wrongRunnerAt.set(keyOf(this.launch), Math.max(this.#wrongAt(), askedAt));
    return wrong;
  }

  #wrongAt(): number {
    return this.#pinned.endpoint.server.wrongRunnerAt.get(keyOf(this.launch)) ?? 0;
  }

  #watched<T>(work: Promise<T>): Promise<T> {
    return work.finally(this.#state.stalls.watch(this.#connection, this.#pinned.endpoint.server));
  }

  #expire(): Promise<number> {
    return expireRunner(this.#connection, this.#pinned.check.model, UNTIL_LOADED);
  }

  async #look(): Promise<boolean> {
    const { launches } = this.#state;
    const scope = scopeOf(this.#pinned);
    const loaded = await readLoaded(this.#connection, UNTIL_LOADED);
    const isUnknown = ({ digest }: LoadedModel) => launches.known(scope, digest) === undefined;
    const onWeights = () =>
      loaded.map(({ digest }) => launches.known(scope, digest)).find((each) => each?.weights === this.launch.weights);

    if (!onWeights() && loaded.some(isUnknown)) {
      const tags = await readTags(this.#connection);
      for (const row of loaded.filter(isUnknown)) await launches.ofRunner(this.#connection, scope, row, tags);
    }
    const runner = onWeights();
    if (runner) return !serves(runner, this.launch);
    const unknown = loaded.filter(isUnknown);
    return unknown.length > 0 && this.#holdsWeights(unknown);
  }

  /** For runners whose tag has gone. Ollama finds a runner by its weights, so the one that this model expires has them. */
  async #holdsWeights(runners: LoadedModel[]): Promise<boolean> {
    const expiredAt = await this.#expire();
    const left = await readLoaded(this.#connection, UNTIL_LOADED);
    return runners.some(({ digest }) => {
      const row = left.find((each) => each.digest === digest);
      // A runner that has gone, or whose expiry cannot be read, may have been that one.
      return wasExpiredAt(row, expiredAt) ?? true;
    });
  }

  #error(what: string): UpstreamError {
    const runner = 'a runner that another tag launched on the same weights, with another template or draft model,';
    const { model } = this.#pinned.check;
    return new UpstreamError('drift', `${model} is not served: ${runner} ${what}; ${SHARED_RUNNER_ADVICE}`);
  }
}

/** Which template a tag gets depends on Ollama's version and environment. */
export function scopeOf({ backend, check }: PinnedConnection): string {
  return `${backend.name} ${check.runtime}`;
}

function keyOf({ weights, template, draft }: Launch): string {
  return `${weights} ${template} ${draft}`;
}
