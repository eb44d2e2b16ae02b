import { type MeshName, meshRefusal, partsRequests } from '../../core/table/mesh.ts';
import type { Address, Backend } from '../../core/table/table.ts';
import { accessTo } from '../../core/upstream/access.ts';
import type { Credential, Credentials } from '../../core/upstream/credential.ts';
import { type Dialer, hostAndPort, httpUrl, type ServerAddress } from '../../core/upstream/dialer.ts';
import type { Resolver } from '../../core/upstream/resolver.ts';
import { codeOf } from '../../core/util/errors.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { Protocol } from '../../proxy/protocols/protocol.ts';
import { Endpoint } from '../../proxy/routing/endpoint.ts';

const DNS_TTL_MS = 2000;
const DNS_WAIT_MS = 2000;

export interface Dns {
  addresses: Resolver;
  services(name: string): Promise<{ name: string; port: number }[]>;
}

/** How servers are found and reached. */
export interface Network {
  dial: Dialer;
  dns: Dns;
  credentials?: Credentials | undefined;
  gateToken?: (() => string | undefined) | undefined;
  /** The service mesh that this pod's requests go through. */
  mesh?: MeshName | undefined;
  /** In place of the usual ones. */
  protocols?: Partial<Record<Backend['protocol'], Protocol>> | undefined;
}

/** The servers behind one backend: a single one, or for a headless Service one for each DNS record. */
export class Upstream {
  readonly protocol: Protocol;
  readonly credential: Credential | undefined;
  /** Set if a check says nothing of the replica that gets the next request. It says why. */
  readonly uncheckable: string | undefined;
  readonly #address: Address;
  readonly #dns: Dns;
  readonly #createEndpoint: (address: ServerAddress) => Endpoint;
  /** Also those that DNS has dropped while they still had requests, so that their slots count if they return. */
  readonly #known = new Map<string, Endpoint>();
  #listed: readonly Endpoint[] = [];
  #askedAt: number | undefined;
  #asking: Promise<void> | undefined;
  #answered = false;

  constructor(id: string, backend: Backend, protocol: Protocol, { dial, dns, credentials, gateToken, mesh }: Network) {
    const { address } = backend;
    const access = { ...accessTo(id, backend, credentials), gateToken: backend.gate ? gateToken : undefined };
    this.credential = access.credential;
    this.protocol = protocol;
    this.uncheckable = mesh && partsRequests(mesh, backend) ? meshRefusal(mesh) : undefined;
    this.#address = address;
    this.#dns = dns;
    this.#createEndpoint = (at) =>
      new Endpoint(at, address.kind === 'balanced', (to) => protocol.open(dial, { ...to, ...access }));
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
      const endpoint = this.#known.get(url) ?? this.#createEndpoint({ url });
      this.#known.set(url, endpoint);
      return endpoint;
    });
  }
}

/** One for each ready pod. */
export async function headlessUrls({ url, srv }: Address & { kind: 'headless' }, dns: Dns): Promise<string[]> {
  const { host, port } = hostAndPort(url);
  const secure = url.startsWith('https:');
  const hosts = srv
    ? (await dns.services(srv)).map((record) => ({ ...record, name: `${record.name}.` }))
    : [{ name: host, port }];
  const urls = await Promise.all(
    hosts.map(async ({ name, port }) => oneFamily(await dns.addresses(name)).map((ip) => httpUrl(ip, port, secure))),
  );
  return urls.flat().sort();
}

/** A dual-stack pod has two records, and must not get two sets of slots. */
function oneFamily(ips: string[]): string[] {
  const v4 = ips.filter((ip) => !ip.includes(':'));
  return v4.length > 0 ? v4 : ips;
}
