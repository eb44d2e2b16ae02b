// Holds one attempt to `minGpuPercent`. A model's placement is known only while it is loaded.

import { setTimeout as sleep } from 'node:timers/promises';
import { Connection } from '../../../core/upstream/connection.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { expireRunner, type LoadedModel } from '../../../core/upstream/ollama-api.ts';
import { leastGpuPercent, shortfall } from '../../../core/upstream/placement.ts';
import { type Ending, type Inference, keepAliveMs } from '../../inference.ts';
import type { Call, Plan, Session } from '../../protocols/protocol.ts';
import type { Attempt } from '../attempt.ts';
import { SHORT_ANSWER } from '../diagnose.ts';
import { UNTIL_LOADED } from '../shared-runner.ts';
import { recordGpuPercent } from './record.ts';
import { findRunners, type Runners } from './runners.ts';

/** A runner goes only once its answers have ended, and failover does not wait for those. */
const UNLOAD_WAIT_MS = 2000;
const POLL_MS = 50;
/** Keeps a model until its prompt comes, whose own `keep_alive` then counts. */
const HOLD_SECONDS = 30;
/** Ollama's set-up of a request takes less than this, and a load on a GPU takes more. */
const LOAD_MS = 1000;

export class PlacementGuard {
  readonly #attempt: Attempt;
  readonly #minimum: number;
  /** When the model was found well placed, before its prompt. */
  #admittedAt: number | undefined;
  /** Whether the runner of the last call was found well placed while it answered. */
  #seenAnswering = false;

  constructor(attempt: Attempt, minimum: number) {
    this.#attempt = attempt;
    this.#minimum = minimum;
  }

  /** Before the prompt, which on the CPU could take minutes to fail. Loads the model if that is needed to tell. */
  async admit(request: Inference, plan: Plan): Promise<void> {
    const { endpoint, backend, check, session } = this.#attempt.connection;
    if (!check.listing) throw this.#drift(undefined);
    const found = await this.#find(session);
    let runners = serves(found.own, plan) ? found.own : await this.#load(request, plan);
    // By the backend's minimum alone, since one caller's must not unload the model for all.
    const isDue = isBelow(runners, backend.minGpuPercent ?? 0) && endpoint.gpu.takeUnload(performance.now());
    if (isDue && candidates(found).length > 0) {
      runners = await this.#unload();
      if (runners.length === 0) runners = await this.#load(request, plan);
    }
    // Another model may have pushed it out already. The later checks decide then.
    if (runners.length === 0) return;
    this.#judge(runners);
    this.#admittedAt = performance.now();
  }

  /** Holds back a call's first output until its runner has been seen: the prompt may have loaded the model anew. */
  watch(call: Call): Call {
    this.#seenAnswering = false;
    let first = true;
    const write: Call['write'] = (outputs) => {
      if (!first) return call.write(outputs);
      first = false;
      return this.#checkAnswering().then(() => call.write(outputs));
    };
    return { ...call, write };
  }

  /** After a whole answer. Fails unless its runner is known to have been well placed. */
  async confirm({ timings }: Ending): Promise<void> {
    if (this.#seenAnswering) return;
    const { connection } = this.#attempt;
    const sinceAdmitted = performance.now() - (this.#admittedAt ?? 0);
    const runners = await this.#find(connection.session);
    const loadMs = timings.load === undefined ? sinceAdmitted : timings.load / 1e6;
    // The runner that was admitted has answered and gone, as with `keep_alive: 0`.
    if (runners.own.length === 0 && this.#admittedAt !== undefined && loadMs < LOAD_MS) return;
    if (candidates(runners).length > 0) return this.#judge(candidates(runners));
    throw this.#unloaded();
  }

  async #checkAnswering(): Promise<void> {
    // Behind a ClusterIP, a second connection may reach another replica.
    const runners = this.#attempt.connection.endpoint.server.balanced ? [] : await this.#findOnSecondConnection();
    if (runners.length > 0) this.#judge(runners);
    else if (this.#admittedAt === undefined) throw this.#unloaded();
    this.#seenAnswering = runners.length > 0;
  }

  async #findOnSecondConnection(): Promise<LoadedModel[]> {
    const { context, connection } = this.#attempt;
    const { server } = connection.endpoint;
    const session = server.reuse() ?? server.dial();
    const signal = context.slot?.signal ?? context.signal;
    const cancel = () => session.transport.close(signal.reason);
    signal.addEventListener('abort', cancel);
    try {
      return candidates(await this.#find(session));
    } finally {
      signal.removeEventListener('abort', cancel);
      server.keep(session);
    }
  }

  /** Ollama never moves a loaded model, so only a new load finds a GPU that has come back. Returns what is left. */
  async #unload(): Promise<LoadedModel[]> {
    const { session, check } = this.#attempt.connection;
    await expireRunner(this.#connectionOf(session), check.model, UNTIL_LOADED);
    for (const until = performance.now() + UNLOAD_WAIT_MS; ; await sleep(POLL_MS)) {
      const left = candidates(await this.#find(session));
      if (!isBelow(left, this.#minimum) || performance.now() > until) return left;
    }
  }

  /** With the prompt's own options, since others would have Ollama load the model twice. */
  async #load({ kind }: Inference, terms: Plan): Promise<LoadedModel[]> {
    const { session, backend, check } = this.#attempt.connection;
    const request: Inference =
      kind === 'embedding' ? { kind, inputs: [] } : { kind: 'completion', stream: false, sampling: {}, prompt: '' };
    const keepAlive = keepAliveMs(terms.keepAlive) < HOLD_SECONDS * 1000 ? HOLD_SECONDS : terms.keepAlive;
    const plan = { ...terms, keepAlive, think: undefined, format: undefined };
    await session.call({ request, plan, backend, meter: SHORT_ANSWER, write: () => undefined }, check);
    const runners = candidates(await this.#find(session));
    // The check of the pin has to be a recent one when the prompt goes.
    await this.#attempt.connection.confirm();
    return runners;
  }

  #find(session: Session): Promise<Runners> {
    const { context, connection } = this.#attempt;
    const { launches, stalls } = context.state;
    const client = this.#connectionOf(session);
    return findRunners(client, connection, launches).finally(stalls.watch(client, connection.endpoint.server));
  }

  #connectionOf({ transport }: Session): Connection {
    if (transport instanceof Connection) return transport;
    throw this.#drift(undefined);
  }

  #judge(runners: LoadedModel[]): void {
    const attempt = this.#attempt;
    const { endpoint, check } = attempt.connection;
    const gpuPercent = leastGpuPercent(runners);
    recordGpuPercent(attempt, gpuPercent);
    if (isBelow(runners, this.#minimum)) {
      endpoint.gpu.startBackoff(performance.now());
      // The next connection may reach a replica that does better.
      if (endpoint.server.balanced) attempt.connection.session.transport.close();
      throw this.#drift(gpuPercent);
    }
    // Behind a ClusterIP, another replica may still be waiting for its unload.
    if (!endpoint.server.balanced) endpoint.gpu.endBackoff();
    attempt.answeredBy({ ...check, gpuPercent });
  }

  #unloaded(): UpstreamError {
    const cause = `${this.#attempt.connection.check.model} was unloaded before it could be held to minGpuPercent`;
    return new UpstreamError('drift', `${cause}; give it a keepAlive, and room on the server`, { wrongRunner: true });
  }

  #drift(percent: number | undefined): UpstreamError {
    const message = shortfall(this.#attempt.connection.check.model, percent, this.#minimum);
    return new UpstreamError('drift', message, { misplaced: true });
  }
}

function isBelow(runners: LoadedModel[], minimum: number): boolean {
  return runners.length > 0 && (leastGpuPercent(runners) ?? 0) < minimum;
}

/** Whether the prompt would run on these. Ollama loads the model anew for another window. */
function serves(runners: LoadedModel[], { contextTokens, window }: Plan): boolean {
  const hasWindow = ({ context_length: tokens = window }: LoadedModel) => tokens === window || tokens === contextTokens;
  return runners.length > 0 && runners.every(hasWindow);
}

/** For a model that has just been used, and so has one of these. */
function candidates({ own, untagged }: Runners): LoadedModel[] {
  return [...own, ...untagged];
}
