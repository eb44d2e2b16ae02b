// The routes by which a router loads and unloads models.

import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import type { ConnectionPool } from '../../../core/upstream/connection-pool.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { readReply } from '../../../core/upstream/short-reply.ts';
import { formatDuration } from '../../../core/util/duration.ts';
import type { Address } from '../api.ts';
import { askFor, StatusError } from '../api.ts';
import type { LlamaTransport } from '../transport.ts';

const POLL_MS = 20;
/** A reload too waits for the models that it stops. */
const UNLOAD = { timeoutMs: 60_000 };
/** A child listens before it opens its model, as soon as it has found its GPUs. */
const LISTEN_MS = { least: 5_000, most: 30_000 };
/** How many times as long as the last child the next may take to listen. */
const LISTEN_FACTOR = 10;
/** A child that is loading replies at once, so one that misses this many questions in a row is frozen. */
const MOST_MISSES = 5;

const UNLOADED = { value: 'unloaded', args: [] };

const status = z.object({ value: z.string(), args: z.array(z.string()).default([]), exit_code: z.int().optional() });
const models = z.object({ data: z.array(z.object({ id: z.string(), status })) });

type Status = z.output<typeof status>;

/** The model itself is at fault, and not the server. */
export class LoadFailed extends UpstreamError {}

export class RouterApi {
  readonly #client: ConnectionPool<LlamaTransport>;
  /** A child that has not listened by then is taken for dead. */
  #listenMs = LISTEN_MS.most;

  constructor(client: ConnectionPool<LlamaTransport>) {
    this.#client = client;
  }

  /** The names that have a process. */
  async running(): Promise<string[]> {
    return [...(await this.#list())].flatMap(([name, { value }]) => (value === UNLOADED.value ? [] : name));
  }

  /** Has it read its presets again, and gives their names. */
  async reload(): Promise<string[]> {
    return [...(await this.#list('?reload=1')).keys()];
  }

  /** Resolves with the command line of the new process, in which the router's own flags have beaten the preset. */
  async load(name: string, timeoutMs: number): Promise<string[]> {
    await this.#change('/models/load', name);
    const began = performance.now();
    let listenedAfter: number | undefined;
    let hasDied = false;
    let misses = 0;
    // The router may miss that a child has died, and then lists it as loading for ever.
    const hasEnded = async (value: string): Promise<boolean> => {
      if (value !== 'loading' || hasDied) return true;
      const listens = await this.#listens(name);
      const elapsed = performance.now() - began;
      misses = listens === undefined ? misses + 1 : 0;
      hasDied = listens === false ? listenedAfter !== undefined || elapsed > this.#listenMs : misses >= MOST_MISSES;
      if (listens !== false) listenedAfter ??= elapsed;
      return false;
    };
    const found = await this.#until(name, timeoutMs, hasEnded);
    if (found && found.value !== UNLOADED.value) {
      // A child that was given up unseen may only have been slow, so the next one gets longer.
      const allowed = LISTEN_FACTOR * (listenedAfter ?? performance.now() - began);
      this.#listenMs = Math.min(Math.max(allowed, LISTEN_MS.least), LISTEN_MS.most);
    }
    if (!found || found.value === 'loading') {
      await this.unload(name);
      if (found) throw new LoadFailed('error', 'llama-server could not load it: its log says why');
      throw new LoadFailed('stalled', `llama-server did not load it within ${formatDuration(timeoutMs)}`);
    }
    if (found.value !== UNLOADED.value) return found.args;
    throw new LoadFailed('error', `llama-server could not load it (exit code ${found.exit_code}): its log says why`);
  }

  async unload(name: string): Promise<void> {
    // It is a 400 if the model has stopped by itself.
    await this.#change('/models/unload', name).catch(unlessStatus);
    if (await this.#until(name, UNLOAD.timeoutMs, (value) => value === UNLOADED.value)) return;
    throw new UpstreamError('overloaded', 'llama-server did not unload a model');
  }

  /** The router answers 500 for a child that it cannot reach. Undefined if no answer came in time. */
  #listens(name: string): Promise<boolean | undefined> {
    const request = { method: 'GET', path: childAddress(name).path('/props') } as const;
    const asking = this.#client.use((connection) => readReply(connection, request));
    return asking.then(
      ({ status }) => status !== 500,
      () => undefined,
    );
  }

  /** Undefined if the time runs out. */
  async #until(
    name: string,
    timeoutMs: number,
    isDone: (value: string) => Promise<boolean> | boolean,
  ): Promise<Status | undefined> {
    for (const began = performance.now(); performance.now() - began < timeoutMs; ) {
      const found = (await this.#list()).get(name) ?? UNLOADED;
      if (await isDone(found.value)) return found;
      await sleep(POLL_MS + (performance.now() - began) / 20);
    }
    return undefined;
  }

  async #list(query = ''): Promise<Map<string, Status>> {
    const request = { method: 'GET', path: `/models${query}` } as const;
    const { data } = await this.#client.use((connection) => askFor(connection, request, models, UNLOAD));
    return new Map(data.map(({ id, status }) => [id, status]));
  }

  #change(path: string, model: string): Promise<unknown> {
    const request = { method: 'POST', path, body: JSON.stringify({ model }) } as const;
    return this.#client.use((connection) => askFor(connection, request, z.unknown(), UNLOAD));
  }
}

/** For a promise's `catch`: an answer with an error status gives undefined. */
export function unlessStatus(error: unknown): undefined {
  if (error instanceof StatusError) return undefined;
  throw error;
}

/** With `autoload`, a request for a model that has just stopped would have the router make room by force. */
export function childAddress(name: string): Address {
  return { model: name, isChild: true, path: (route) => `${route}?model=${name}&autoload=false` };
}
