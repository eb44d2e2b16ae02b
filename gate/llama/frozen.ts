// A router or llama-swap goes on answering while one of its children is frozen.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Target } from '../../core/table/table.ts';
import { isUpstreamError } from '../../core/upstream/error.ts';
import { type HttpClient, readReply } from '../../core/upstream/short-reply.ts';
import { settledWithin, startReplyTimeout } from '../../core/util/wait.ts';
import { frozenError } from '../../proxy/runners/recoveries.ts';
import type { WatchParts } from '../../proxy/runners/watch.ts';
import { UNTIMED } from './api.ts';
import type { LlamaTransport } from './transport.ts';

/** A loaded model's process, which its parent can stop. */
export interface Child {
  /** Its parent's name for it. */
  name: string;
  answersWithin(ms: number): Promise<boolean>;
  /** Resolves once the process has gone. Its parent kills one that does not exit. */
  unload(): Promise<void>;
}

/** A request, from its first question to its model until it ends. */
export interface ChildUse {
  target: Target;
  transport: LlamaTransport;
  /** What its calls name the child, once that is known. Under llama-swap this may be an alias. */
  child?: string | undefined;
}

/** Any reply counts, and so does a refusal: only a frozen process gives neither. */
export function repliesWithin(connection: HttpClient, path: string, ms: number): Promise<boolean> {
  const asking = readReply(connection, { method: 'GET', path }, UNTIMED);
  return settledWithin(asking, ms, startReplyTimeout).finally(() => connection.close());
}

/** Asks the child of a silent request whether it is alive, and has one that is frozen unloaded. */
export class ChildWatch {
  readonly #parts: () => WatchParts;
  readonly #childrenOf: (target: Target) => Promise<Child[]>;
  #uses: ChildUse[] = [];
  /** The models that are being asked, or have just been. */
  readonly #asked = new Set<string>();
  readonly #unloads = new Map<string, Promise<unknown>>();

  /** `childrenOf` fails if the parent does not answer. */
  constructor(parts: () => WatchParts, childrenOf: (target: Target) => Promise<Child[]>) {
    this.#parts = parts;
    this.#childrenOf = childrenOf;
  }

  /** While a model's frozen child is being stopped, its parent would still send requests there. */
  unloading({ model }: Target): Promise<unknown> | undefined {
    return this.#unloads.get(model);
  }

  /** Returns what ends the watch. */
  watch(use: ChildUse): () => void {
    const { lookMs, quietMs } = this.#parts().times;
    // Sooner than for Ollama, as a router's check gives up after 3 s.
    const look = () => use.transport.silentMs >= quietMs / 2 && void this.#check(use.target);
    const timer = setInterval(look, lookMs).unref();
    this.#uses.push(use);
    return () => {
      clearInterval(timer);
      this.#uses = this.#uses.filter((other) => other !== use);
    };
  }

  async #check(target: Target): Promise<void> {
    if (this.#asked.has(target.model)) return;
    this.#asked.add(target.model);
    const children = await this.#childrenOf(target).catch(() => []);
    await Promise.allSettled(
      children.map(async (child) => (await this.#isFrozen(target, child)) && this.#replace(target, child)),
    );
    await sleep(this.#parts().times.quietMs, undefined, { ref: false });
    this.#asked.delete(target.model);
  }

  /** llama-server answers from other threads than the one that computes. It takes two misses, under a live parent. */
  async #isFrozen(target: Target, child: Child): Promise<boolean> {
    for (let misses = 0; misses < 2; misses++) {
      if (await child.answersWithin(this.#parts().times.answerMs)) return false;
      if (!(await this.#childrenOf(target)).some(({ name }) => name === child.name)) return false;
    }
    return true;
  }

  async #replace({ model }: Target, child: Child): Promise<void> {
    const { times, recoveries, closed } = this.#parts();
    const isOn = (use: ChildUse) =>
      use.child === child.name || (use.target.model === model && (!use.child || use.child === model));
    let recovered: (() => void) | undefined;
    while (!closed.aborted) {
      for (const use of this.#uses) {
        if (isOn(use)) use.transport.close(frozenError());
      }
      const unloading = child.unload().catch((error: unknown) => error);
      this.#unloads.set(model, unloading);
      const failure = await unloading;
      this.#unloads.delete(model);
      if (!failure) recoveries.replaced(model, 'frozen');
      if (!failure || isUpstreamError(failure, 'unreachable') || (await child.answersWithin(times.answerMs))) break;
      recovered ??= recoveries.failed({ model, fault: 'frozen' });
    }
    recovered?.();
  }
}
