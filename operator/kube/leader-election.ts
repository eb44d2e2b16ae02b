import { setTimeout as sleep } from 'node:timers/promises';
import { formatDuration } from '../../core/util/duration.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { type Api, hasStatus } from './api.ts';

const LEASE_NAME = 'modelpin';

export interface LeaseTiming {
  /** How long the others wait after the last renewal that they saw. */
  leaseMs: number;
  /** How long the leader goes on without one. Shorter, so that it has stopped before another starts. */
  renewDeadlineMs: number;
  retryMs: number;
}

export interface ElectionOptions {
  api: Api;
  log: Logger;
  namespace: string;
  identity: string;
  timing?: LeaseTiming | undefined;
}

interface Lease {
  metadata: { name: string; resourceVersion?: string };
  spec?: {
    holderIdentity?: string;
    leaseDurationSeconds?: number;
    acquireTime?: string;
    renewTime?: string;
    leaseTransitions?: number;
  };
}

/** Leader election on a Lease. Expiry is judged by this process's own clock, so the nodes' clocks may differ. */
export class LeaderElection {
  readonly #options: ElectionOptions;
  readonly #timing: LeaseTiming;
  readonly #leases: string;
  readonly #path: string;
  #seen: { lease: Lease; at: number } | undefined;
  /** When the last renewal that succeeded was sent. */
  #renewedAt = 0;

  constructor(options: ElectionOptions) {
    this.#options = options;
    this.#timing = options.timing ?? { leaseMs: 15_000, renewDeadlineMs: 10_000, retryMs: 2000 };
    this.#leases = `/apis/coordination.k8s.io/v1/namespaces/${options.namespace}/leases`;
    this.#path = `${this.#leases}/${LEASE_NAME}`;
  }

  /** True once this process leads; false if the signal aborted first. */
  async acquire(signal: AbortSignal): Promise<boolean> {
    while (!signal.aborted) {
      if ((await this.#try(this.#timing.renewDeadlineMs, signal)) === 'held') return true;
      await this.#pause(this.#timing.retryMs, signal);
    }
    return false;
  }

  /** Renews until the signal aborts. Throws as soon as another process may be leading. */
  async hold(signal: AbortSignal): Promise<void> {
    const { renewDeadlineMs, retryMs } = this.#timing;
    const leftMs = () => this.#renewedAt + renewDeadlineMs - performance.now();
    for (;;) {
      await this.#pause(Math.min(retryMs, leftMs()), signal);
      if (signal.aborted) return;
      if (leftMs() <= 0)
        throw new Error(`lost the Lease: it could not be renewed for ${formatDuration(renewDeadlineMs)}`);
      if ((await this.#try(leftMs(), signal)) === 'taken') {
        throw new Error(`lost the Lease to ${this.#seen?.lease.spec?.holderIdentity}`);
      }
    }
  }

  /** Lets another take over at once. Call it only when nothing more will be written. */
  async release(): Promise<void> {
    const { api, identity, log } = this.#options;
    const request = { path: this.#path, timeoutMs: this.#timing.retryMs };
    try {
      const lease = await api.call<Lease>({ ...request, method: 'GET' });
      if (lease.spec?.holderIdentity !== identity) return;
      await api.call({ ...request, method: 'PUT', body: { ...lease, spec: { ...lease.spec, holderIdentity: '' } } });
    } catch (error) {
      log.warn({ error: messageOf(error) }, 'could not release the Lease; it will expire');
    }
  }

  async #try(withinMs: number, stopping: AbortSignal): Promise<'held' | 'taken' | 'unknown'> {
    const { api, log } = this.#options;
    const signal = AbortSignal.any([stopping, AbortSignal.timeout(Math.ceil(withinMs))]);
    const startedAt = performance.now();
    try {
      const lease = await api.call<Lease>({ method: 'GET', path: this.#path, signal }).catch((error: unknown) => {
        if (!hasStatus(error, 404)) throw error;
      });
      // Whoever held a Lease that was deleted does not know it yet.
      const latest = lease ?? this.#seen?.lease;
      if (latest && this.#isTaken(latest)) return 'taken';
      const body = this.#claim(lease ?? { metadata: { name: LEASE_NAME } });
      await api.call({ method: lease ? 'PUT' : 'POST', path: lease ? this.#path : this.#leases, body, signal });
      this.#renewedAt = startedAt;
      return 'held';
    } catch (error) {
      // A conflict only means that another was quicker.
      if (!stopping.aborted && !hasStatus(error, 409)) log.warn({ error: messageOf(error) }, 'cannot reach the Lease');
      return 'unknown';
    }
  }

  #isTaken(lease: Lease): boolean {
    const now = performance.now();
    const unchanged = this.#seen?.lease.metadata.resourceVersion === lease.metadata.resourceVersion;
    this.#seen = unchanged && this.#seen ? this.#seen : { lease, at: now };
    const { holderIdentity, leaseDurationSeconds = 0 } = lease.spec ?? {};
    if (!holderIdentity || holderIdentity === this.#options.identity) return false;
    return now < this.#seen.at + leaseDurationSeconds * 1000;
  }

  #claim(lease: Lease): Lease {
    const { identity } = this.#options;
    // The API server reads these times only with six decimals.
    const now = new Date().toISOString().replace('Z', '000Z');
    const { holderIdentity, acquireTime = now, leaseTransitions = -1 } = lease.spec ?? {};
    const renewal = holderIdentity === identity;
    return {
      ...lease,
      spec: {
        holderIdentity: identity,
        leaseDurationSeconds: Math.ceil(this.#timing.leaseMs / 1000),
        acquireTime: renewal ? acquireTime : now,
        renewTime: now,
        leaseTransitions: renewal ? Math.max(0, leaseTransitions) : leaseTransitions + 1,
      },
    };
  }

  #pause(ms: number, signal: AbortSignal): Promise<void> {
    return sleep(Math.max(0, ms), undefined, { signal }).catch(() => {});
  }
}
