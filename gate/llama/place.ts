import { UpstreamError } from '../../core/upstream/error.ts';
import type { HttpClient, ReplyLimits } from '../../core/upstream/short-reply.ts';
import type { Address, Props } from './api.ts';
import { readProps } from './api.ts';
import type { FactCache } from './fact-cache.ts';
import type { Start } from './instance.ts';
import { Instance, identityOf } from './instance.ts';

/** An address at which llama-server processes come and go, and what the gate has seen of their starts. */
export class Place {
  readonly address: Address;
  /** The process that was seen last, whether or not it still runs. */
  instance: Instance | undefined;
  isRunning = false;
  readonly #facts: FactCache;
  /** A process that has yet to be seen had not begun to listen by this time. */
  #since = 0;
  #sawAbsent = false;
  #firstHeardAt: number | undefined;
  #latest: { identity: string; instance: Promise<Instance> } | undefined;

  constructor(address: Address, facts: FactCache) {
    this.address = address;
    this.#facts = facts;
  }

  /** A question that was sent at this time found no process. */
  absent(at: number): void {
    this.#since = Math.max(this.#since, at);
    [this.isRunning, this.#sawAbsent, this.#firstHeardAt, this.#latest] = [false, true, undefined, undefined];
  }

  /** Something listens there, though it may still be loading. */
  heard(): void {
    this.#firstHeardAt ??= Date.now();
  }

  /** Asks which process is there. `describe` says how a new one was started, and may raise `since`. */
  async look(
    client: HttpClient,
    describe: (props: Props) => Promise<Start> | Start,
    limits?: ReplyLimits,
  ): Promise<Instance> {
    const [since, sawAbsent, askedAt] = [this.#since, this.#sawAbsent, Date.now()];
    const props = await readProps(client, this.address, limits);
    this.heard();
    const identity = identityOf(props);
    if (this.#latest?.identity !== identity) {
      const fetchedBy = sawAbsent ? this.#firstHeardAt : undefined;
      const inspect = async (): Promise<Instance> => {
        const start = await describe(props);
        const known = { ...start, since: Math.max(since, start.since ?? 0), fetchedBy: fetchedBy ?? start.fetchedBy };
        return Instance.of(client, this.address, props, known, this.#facts);
      };
      this.#latest = { identity, instance: inspect() };
      this.#sawAbsent = false;
    }
    const latest = this.#latest;
    try {
      const instance = await latest.instance;
      if (this.#latest === latest) [this.instance, this.isRunning] = [instance, true];
      this.#since = Math.max(this.#since, askedAt);
      return instance;
    } catch (error) {
      if (this.#latest === latest) [this.#latest, this.#sawAbsent] = [undefined, sawAbsent];
      // It may be the error of another request's connection.
      throw error instanceof UpstreamError
        ? error
        : new UpstreamError('unreachable', 'connection closed', { dropped: true });
    }
  }
}
