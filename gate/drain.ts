// Lets a pod's answers end before its server gets SIGTERM. The kubelet signals the server first and the gate last, so
// the gate learns of the stop from its own preStop hook, and the server's hook waits for the gate.
import { existsSync, rmSync, unwatchFile, watchFile } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import type { IncomingMessage } from 'node:http';
import { isIPv6, type Socket } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { DRAINED_FILE, DRAINED_PATH, NEXT_PARAMETER, NOTICE_SECONDS, STOPPING_FILE } from '../core/pod/drain.ts';
import { isLoopback } from '../core/upstream/address-guard.ts';
import { messageOf } from '../core/util/errors.ts';
import type { Logger } from '../core/util/log.ts';
import { settledWithin } from '../core/util/wait.ts';
import { ProxyError } from '../proxy/errors.ts';
import type { AdminRoutes } from '../proxy/listeners/http/admin.ts';
import type { Middleware } from '../proxy/listeners/http/api.ts';
import type { Exchange } from '../proxy/listeners/http/exchange.ts';

const POLL_MS = 250;
/** A client whose answer has just ended may send its next request on the same connection. */
const QUIET_MS = 500;
const CUT_OFF = "requests will be cut off: raise the pod's terminationGracePeriodSeconds";

export interface DrainOptions {
  /** Shared with the pod's hooks. */
  folder: string;
  /** How long new callers are still served. */
  delayMs: number;
  /** The longest that a drain takes, with the delay. */
  timeoutMs: number;
  noticeMs?: number | undefined;
}

export class Drain {
  readonly #options: DrainOptions;
  readonly #log: Logger;
  readonly #stoppingFile: string;
  readonly #begun = Promise.withResolvers<void>();
  readonly #ended = Promise.withResolvers<void>();
  /** Connections that were in use before the delay was over. */
  readonly #known = new WeakSet<Socket>();
  #phase: 'serving' | 'leaving' | 'refusing' | 'drained' = 'serving';
  #running = 0;
  #lastEndedAt = Number.NEGATIVE_INFINITY;

  constructor(options: DrainOptions, log: Logger) {
    this.#options = options;
    this.#log = log;
    this.#stoppingFile = join(options.folder, STOPPING_FILE);
    // The hook also runs when only the gate restarts, and the folder outlasts that.
    for (const name of [STOPPING_FILE, DRAINED_FILE]) rmSync(join(options.folder, name), { force: true });
    watchFile(this.#stoppingFile, { interval: POLL_MS, persistent: false }, () => {
      if (this.#phase === 'serving' && existsSync(this.#stoppingFile)) void this.#drain();
    });
  }

  /** Counts requests, and turns late ones away. */
  readonly middleware: Middleware = (next, route) => (exchange, params, query) => {
    this.#admit(exchange, route);
    return next(exchange, params, query);
  };

  /** For a server whose preStop hook is an HTTP request. */
  readonly routes: AdminRoutes = {
    [DRAINED_PATH]: async (response, request) => {
      const location = nextHook(request);
      await this.drained();
      response.writeHead(location ? 307 : 200, location ? { Location: location } : {}).end();
    },
  };

  /** Resolves when the drain has ended, or soon if the pod is not stopping. */
  async drained(): Promise<void> {
    const { noticeMs = NOTICE_SECONDS * 1000 } = this.#options;
    if (await settledWithin(this.#begun.promise, noticeMs)) await this.#ended.promise;
  }

  close(): void {
    unwatchFile(this.#stoppingFile);
  }

  #admit({ request: { method, socket }, reply }: Exchange, route: string): void {
    if (this.#phase === 'serving' || this.#phase === 'leaving') this.#known.add(socket);
    // Probes never cease, and a sidecar asks about a model on the connection that is to carry its prompt.
    if (method !== 'POST' || route === 'POST /api/show') return;
    // The client's next request then goes through the Service again, to another replica.
    if (this.#phase !== 'serving') reply.headers.Connection = 'close';
    const isLate = this.#phase === 'drained' || !this.#known.has(socket);
    // The pod's own containers and hooks have no other replica to go to.
    if (isLate && !isLoopback(socket.remoteAddress ?? '0.0.0.0'))
      throw new ProxyError('backend_unavailable', "this server's pod is stopping; send the request again");
    this.#running++;
    void reply.closed().then(() => {
      this.#running--;
      this.#lastEndedAt = performance.now();
    });
  }

  async #drain(): Promise<void> {
    const { folder, delayMs, timeoutMs } = this.#options;
    const deadline = performance.now() + timeoutMs;
    this.#phase = 'leaving';
    this.#begun.resolve();
    this.#log.info({ running: this.#running }, 'the pod is stopping; draining');
    await sleep(Math.min(delayMs, timeoutMs), undefined, { ref: false });

    this.#phase = 'refusing';
    const isBusy = () => this.#running > 0 || performance.now() - this.#lastEndedAt < QUIET_MS;
    while (isBusy() && performance.now() < deadline) await sleep(POLL_MS, undefined, { ref: false });
    this.#phase = 'drained';
    if (this.#running === 0) this.#log.info('drained');
    else this.#log.warn({ running: this.#running }, CUT_OFF);

    await writeFile(join(folder, DRAINED_FILE), '').catch((error: unknown) =>
      this.#log.error({ error: messageOf(error) }, "cannot tell the server's hook that the gate has drained"),
    );
    this.#ended.resolve();
  }
}

/** The server's own preStop hook, at the address by which the kubelet reached this pod. */
function nextHook({ url = '', socket }: IncomingMessage): string | undefined {
  const next = URL.parse(new URLSearchParams(url.split('?')[1]).get(NEXT_PARAMETER) ?? '');
  const address = socket.localAddress?.replace(/^::ffff:/, '');
  if (!next || !address || !/^https?:$/.test(next.protocol)) return undefined;
  next.hostname = isIPv6(address) ? `[${address}]` : address;
  return next.href;
}
