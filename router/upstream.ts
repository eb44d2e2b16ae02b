import type { Address } from '../core/table/table.ts';
import type { ServerAddress } from '../core/upstream/dialer.ts';
import { accessFrom, type Dns, headlessUrls, type Network } from '../core/upstream/network.ts';
import { codeOf } from '../core/util/errors.ts';
import { settledWithin } from '../core/util/wait.ts';
import { PROTOCOLS } from '../proxy/protocols/index.ts';
import { Endpoint } from '../proxy/routing/endpoint.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';

const DNS_TTL_MS = 2000;
const DNS_WAIT_MS = 2000;

/** The servers behind one backend: a single one, or for a headless Service one for each DNS record. */
export class Upstream {
  readonly #address: Address;
  readonly #dns: Dns;
  readonly #createEndpoint: (address: ServerAddress, label?: string) => Endpoint;
  /** Also those that DNS has dropped while they still had requests, so that their slots count if they return. */
  readonly #known = new Map<string, Endpoint>();
  #listed: readonly Endpoint[] = [];
  #askedAt: number | undefined;
  #asking: Promise<void> | undefined;
  #answered = false;

  constructor({ spec, backend }: RouteTarget, network: Network) {
    const { address } = backend;
    const options = {
      protocol: PROTOCOLS[backend.protocol],
      dial: network.dial,
      access: accessFrom(network, spec.backend, backend),
      balanced: address.kind === 'balanced',
    };
    this.#address = address;
    this.#dns = network.dns;
    this.#createEndpoint = (at, label) => new Endpoint(at, { ...options, label });
    if (address.kind !== 'headless') {
      this.#listed = [this.#createEndpoint(address.kind === 'socket' ? { path: address.path } : { url: address.url })];
    }
  }

  get endpoints(): readonly Endpoint[] {
    return this.#listed;
  }

  /**
   * Asks DNS again if its last answer is stale. A request waits for that only when there has never been an answer,
   * or when it is `urgent` because every known address has failed.
   */
  refresh(urgent = false): Promise<void> | undefined {
    const address = this.#address;
    if (address.kind !== 'headless') return undefined;
    const now = performance.now();
    const idleMs = now - (this.#askedAt ?? Number.NEGATIVE_INFINITY);
    if (!this.#asking && (urgent || idleMs > DNS_TTL_MS)) {
      this.#askedAt = now;
      this.#asking = settledWithin(this.#lookUp(address), DNS_WAIT_MS).then(() => {
        this.#asking = undefined;
        this.#answered = true;
      });
    }
    return urgent || !this.#answered ? this.#asking : undefined;
  }

  retire(): void {
    for (const endpoint of [...this.#listed, ...this.#known.values()]) endpoint.retire();
  }

  async #lookUp(address: Address & { kind: 'headless' }): Promise<void> {
    try {
      this.#list(new Set(await headlessUrls(address, this.#dns)));
    } catch (error) {
      // "No such name" means no ready pod. Any other failure is DNS's own, and the last addresses are the best guess.
      if (codeOf(error) === 'ENOTFOUND' || codeOf(error) === 'ENODATA') this.#list(new Set());
    }
  }

  #list(urls: ReadonlySet<string>): void {
    for (const [url, endpoint] of this.#known) {
      if (urls.has(url) || endpoint.inFlight > 0) continue;
      endpoint.retire();
      this.#known.delete(url);
    }
    this.#listed = [...urls].map((url) => {
      const endpoint = this.#known.get(url) ?? this.#createEndpoint({ url }, new URL(url).host);
      this.#known.set(url, endpoint);
      return endpoint;
    });
  }
}
