import type { Backend } from '../../core/table/table.ts';
import { closedByServer } from '../../core/upstream/connection.ts';
import { UpstreamError, type UpstreamErrorKind } from '../../core/upstream/error.ts';
import type { Signal } from '../../core/util/abort.ts';
import { startReplyTimeout } from '../../core/util/wait.ts';
import type { PinCheck, Purpose, Session } from '../protocols/protocol.ts';
import type { Slot } from '../routing/queue.ts';
import type { ModelEndpoint } from '../routing/route-target.ts';
import type { DigestStats } from '../routing/target-stats.ts';
import type { AttemptSpan } from '../telemetry/tracing/tracer.ts';

/** With one of two replicas off its pin, this many dials all miss the good one once in 65,000 times. */
export const BALANCED_DIALS = 16;
/** No redial starts later than this, so that a frozen server costs one timeout and not one for each. */
const REDIAL_WINDOW_MS = 2000;
/** A connection can die unannounced while idle. It gets less time than a new one, which is tried next. */
const IDLE_CHECK_MS = 1500;
const REDIALS: readonly UpstreamErrorKind[] = ['drift', 'overloaded'];

/**
 * One try on one endpoint. It owns its slot, its connection and the check of the pin, which holds for that connection
 * alone: behind a Service, the next one may reach another replica.
 */
export class Attempt {
  readonly endpoint: ModelEndpoint;
  /** As it was when the attempt began. */
  readonly backend: Backend;
  readonly startedAt = performance.now();
  span: AttemptSpan | undefined;
  /** Whether it may wait in a gate's queue. */
  waits = true;
  /** Set once the runner has been found fit for a model that depends on how it was launched. */
  runner: { confirm(): Promise<void> } | undefined;
  readonly #release: () => void;
  readonly #signal: Signal;
  readonly #cancel = (): void => this.#session.transport.close(this.#signal.reason);
  #session: Session;
  #reused: boolean;
  #check: PinCheck | undefined;

  constructor({ endpoint, release }: Slot, signal: Signal) {
    this.endpoint = endpoint;
    this.backend = endpoint.target.backend;
    this.#release = release;
    this.#signal = signal;
    const idle = endpoint.server.reuse();
    this.#reused = idle !== undefined;
    this.#session = idle ?? endpoint.server.dial();
    signal.addEventListener('abort', this.#cancel);
  }

  /** Runs `work` on a server that is on its pin now. It takes no slot, so it is for questions and not for prompts. */
  static async run<T>(
    endpoint: ModelEndpoint,
    signal: Signal,
    work: (attempt: Attempt) => Promise<T> | T,
    accepted?: Purpose['accepted'],
  ): Promise<T> {
    const attempt = new Attempt({ endpoint, release: () => {} }, signal);
    try {
      await attempt.verify(attempt.startedAt, { accepted });
      return await work(attempt);
    } finally {
      attempt.end();
    }
  }

  get session(): Session {
    return this.#session;
  }

  get check(): PinCheck {
    if (!this.#check) throw new Error('the attempt has not been verified');
    return this.#check;
  }

  /** Finds a connection whose server has been found on the pin after the time `since`. */
  async verify(since: number, purpose?: Purpose): Promise<void> {
    const { server, target } = this.endpoint;
    const redialUntil = this.startedAt + REDIAL_WINDOW_MS;
    for (let dials = this.#reused ? 0 : 1; ; dials++) {
      this.#signal.throwIfAborted();
      try {
        const check = this.#session.recall?.(target.spec, this.backend, since) ?? (await this.#askServer(purpose));
        // A check that is left to a gate has no digest yet: the gate makes it as part of the prompt's own request.
        const { uncheckable } = target.upstream;
        if (uncheckable && purpose?.forCall && check.digest) throw new UpstreamError('drift', uncheckable);
        this.#check = check;
        server.runtime = this.#check.runtime ?? undefined;
        return;
      } catch (error) {
        if (!(error instanceof UpstreamError)) throw error;
        if (error.kind === 'credential-missing') throw error;
        // An idle connection that turns out to be dead says nothing about the server as it is now.
        const stale = this.#reused && error.kind === 'unreachable';
        if (server.balanced) this.#session.transport.close();
        const otherReplica = server.balanced && dials < BALANCED_DIALS && performance.now() < redialUntil;
        if (!stale && !otherReplica) throw error;
        // If the next replica is good, this is the only trace of a bad one.
        if (!stale) target.stats.failures.add(error.kind);
        this.#session.release?.();
        this.#session = server.dial();
        this.#reused = false;
      }
    }
  }

  /** Checks that the server is on the pin still, with the very model that `verify` found, and on a runner fit for it. */
  confirm(): Promise<unknown> {
    const pin = () => this.#session.verify(this.endpoint.target.spec, this.backend, this.check);
    // The runner comes first, as it may be replaced at any moment.
    return this.runner ? this.runner.confirm().then(pin) : pin();
  }

  /** The model has produced output. */
  answered(): void {
    this.endpoint.answered(this.startedAt);
  }

  /** The client is about to get its first output. */
  streaming(): void {
    this.#stats().firstToken.observe(this.#seconds());
  }

  succeeded(): void {
    const { outcomes, duration } = this.#stats();
    outcomes.add('ok');
    duration.observe(this.#seconds());
  }

  failed(error: UpstreamError): void {
    this.#stats().outcomes.add(error.kind);
    this.endpoint.target.stats.failures.add(error.kind);
    this.endpoint.failed(error, this.startedAt);
    // The next connection may reach a gate that does better.
    if (this.#check?.byGate && this.endpoint.server.balanced && REDIALS.includes(error.kind))
      this.#session.transport.close();
  }

  /** Returns how long it held its slot. */
  end(): number {
    this.span?.end();
    this.#signal.removeEventListener('abort', this.#cancel);
    this.#session.release?.();
    this.endpoint.server.keep(this.#session);
    const ms = performance.now() - this.startedAt;
    this.#release();
    return ms;
  }

  /** An attempt that found no pinned digest counts against the one that it looked for. */
  #stats(): DigestStats {
    const { stats, spec } = this.endpoint.target;
    return stats.of(this.#check?.digest ?? spec.digests?.[0] ?? '');
  }

  #seconds(): number {
    return (performance.now() - this.startedAt) / 1000;
  }

  async #askServer(purpose: Purpose | undefined): Promise<PinCheck> {
    const { transport } = this.#session;
    const abandon = () => transport.close(new UpstreamError('unreachable', 'an idle connection went silent'));
    const timer = this.#reused ? startReplyTimeout(abandon, IDLE_CHECK_MS) : undefined;
    try {
      const check = await this.#session.verify(this.endpoint.target.spec, this.backend, undefined, purpose);
      if (this.#reused && transport.closed) throw closedByServer();
      return check;
    } finally {
      clearTimeout(timer);
    }
  }
}
