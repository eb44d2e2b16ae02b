import { Worker } from 'node:worker_threads';

type Order = { id: number; path: string; size: number } | { id: number; path?: undefined };
type Result = { id: number; hash: string; error?: undefined } | { id: number; error: string };

/** Starting a thread costs more than hashing a small file, so an idle one waits this long for the next. */
const LINGER_MS = 200;

/** The worker's whole program. It is started from its text, so it may use nothing else in this file. */
function hashFiles(): void {
  const { createHash } = process.getBuiltinModule('node:crypto');
  const { closeSync, openSync, readSync } = process.getBuiltinModule('node:fs');
  const { parentPort: port, receiveMessageOnPort } = process.getBuiltinModule('node:worker_threads');
  const buffer = Buffer.allocUnsafe(256 * 1024);
  const jobs: { id: number; path: string; left: number; hash: ReturnType<typeof createHash>; file?: number }[] = [];

  function drop(id: number): void {
    const at = jobs.findLastIndex((job) => job.id === id);
    const [job] = at < 0 ? [] : jobs.splice(at, 1);
    if (job?.file !== undefined) closeSync(job.file);
  }

  function take(order: Order): void {
    if (order.path === undefined) drop(order.id);
    else {
      const job = { id: order.id, path: order.path, left: order.size, hash: createHash('sha256') };
      jobs.splice(jobs.findLastIndex(({ left }) => left > job.left) + 1, 0, job);
    }
  }

  port?.on('message', (first: Order) => {
    take(first);
    for (let job = jobs.at(-1); job; job = jobs.at(-1)) {
      try {
        job.file ??= openSync(job.path, 'r');
        const size = readSync(job.file, buffer);
        job.hash.update(buffer.subarray(0, size));
        job.left -= size;
        if (size === 0) {
          port.postMessage({ id: job.id, hash: job.hash.digest('hex') });
          drop(job.id);
        }
      } catch (error) {
        port.postMessage({ id: job.id, error: Object(error).code ?? String(error) });
        drop(job.id);
      }
      for (let next = receiveMessageOnPort(port); next; next = receiveMessageOnPort(port)) take(next.message);
    }
  });
}

/**
 * Hashes files in one thread, which exists only while there is work. The file with the fewest bytes left goes first,
 * even in the middle of another, so that a small model never waits for a large one.
 */
export class Hasher {
  #worker: Worker | undefined;
  #linger: NodeJS.Timeout | undefined;
  #lastId = 0;
  readonly #pending = new Map<number, PromiseWithResolvers<string | undefined>>();

  /** The hash is undefined after `cancel`. A failure has the system's error code. */
  hash(path: string, size: number): { hash: Promise<string | undefined>; cancel(): void } {
    const id = ++this.#lastId;
    const result = Promise.withResolvers<string | undefined>();
    this.#pending.set(id, result);
    clearTimeout(this.#linger);
    this.#worker ??= this.#start();
    this.#worker.postMessage({ id, path, size } satisfies Order);
    const cancel = (): void => {
      this.#worker?.postMessage({ id } satisfies Order);
      this.#end(id)?.resolve(undefined);
    };
    return { hash: result.promise, cancel };
  }

  /** Cancels every file. */
  stop(): void {
    for (const id of this.#pending.keys()) this.#end(id)?.resolve(undefined);
    clearTimeout(this.#linger);
    void this.#worker?.terminate();
    this.#worker = undefined;
  }

  #start(): Worker {
    return new Worker(`(${hashFiles})()`, { eval: true, execArgv: [] })
      .on('message', (result: Result) => {
        const waiting = this.#end(result.id);
        if (result.error === undefined) waiting?.resolve(result.hash);
        else waiting?.reject(Object.assign(new Error(result.error), { code: result.error }));
      })
      .on('error', (error) => {
        for (const id of this.#pending.keys()) this.#end(id)?.reject(error);
        this.stop();
      });
  }

  #end(id: number): PromiseWithResolvers<string | undefined> | undefined {
    const waiting = this.#pending.get(id);
    if (this.#pending.delete(id) && this.#pending.size === 0) this.#linger = setTimeout(() => this.stop(), LINGER_MS);
    return waiting;
  }
}
