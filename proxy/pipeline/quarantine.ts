import { hash } from 'node:crypto';
import { LruMap } from 'toad-cache';
import type { Model } from '../../core/table/table.ts';
import { type Backoff, backoffDelay } from '../../core/util/backoff.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { ProxyError } from '../errors.ts';
import type { Inference } from '../inference.ts';
import type { Endpoint } from '../routing/endpoint.ts';
import type { Attempts } from './attempts.ts';
import type { PinnedConnection } from './pinned-connection.ts';

/** One crash may be chance. A second under the same request is taken for its doing. */
const CRASHES_ALLOWED = 1;
/** Short at first, because a request that only ran beside the guilty one looks just the same. */
const BACKOFF: Backoff = { firstMs: 60_000, maxMs: 3_600_000 };
const REMEMBERED_MS = 10 * 60_000;
const MAX_ENTRIES = 1000;

interface Entry {
  crashes: number;
  until: number;
  lastServer: Endpoint;
  lastAt: number;
}

/** Keeps a request under which servers have crashed from being carried to the rest, by failover or by its client. */
export class Quarantine {
  readonly #entries = new LruMap<Entry>(MAX_ENTRIES);

  /** With no server left to try, the request's own failures are the better answer. */
  checkBeforeWaiting(attempts: Attempts, request: Inference): void {
    if (this.#entries.size > 0 && attempts.endpoints().length > 0) this.check(attempts.route.model, request);
  }

  /** Throws if the request may go to no server now. */
  check({ resource }: Model, request: Inference): void {
    if (this.#entries.size === 0) return;
    const now = performance.now();
    for (const [key, { value }] of this.#entries.items)
      if (now > value.until + REMEMBERED_MS) this.#entries.delete(key);
    const entry = this.#entries.get(keyOf(resource, request));
    if (!entry || now >= entry.until) return;
    const left = formatDuration(Math.ceil((entry.until - now) / 1000) * 1000);
    throw new ProxyError(
      'crashes_backend',
      `${entry.crashes} servers or runners died while they had this very request, so it goes to no other for ${left}; ` +
        'change it, such as by simplifying its schema',
    );
  }

  crashed({ resource }: Model, request: Inference, { endpoint: { server }, startedAt }: PinnedConnection): void {
    const key = keyOf(resource, request);
    const known = this.#entries.get(key);
    // Equal requests that ran side by side saw one and the same crash.
    if (known?.lastServer === server && startedAt < known.lastAt) return;
    const now = performance.now();
    const crashes = (known?.crashes ?? 0) + 1;
    const wait = crashes > CRASHES_ALLOWED ? backoffDelay(crashes - CRASHES_ALLOWED, BACKOFF) : 0;
    this.#entries.set(key, { crashes, until: now + wait, lastServer: server, lastAt: now });
  }

  clear({ resource }: Model, request: Inference): void {
    if (this.#entries.size > 0) this.#entries.delete(keyOf(resource, request));
  }
}

function keyOf(resource: string, request: Inference): string {
  return hash('sha256', JSON.stringify([resource, request]));
}
