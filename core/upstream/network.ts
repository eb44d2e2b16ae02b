import { resolveSrv } from 'node:dns/promises';
import type { Address, Backend } from '../table/table.ts';
import { type Access, accessTo } from './access.ts';
import type { Credentials } from './credential.ts';
import { type Dialer, hostAndPort, httpUrl, systemResolver } from './dialer.ts';
import type { Resolver } from './resolver.ts';

/** With one of two replicas off its pin, this many dials of a ClusterIP all miss the good one once in 65,000 times. */
export const BALANCED_DIALS = 16;

export interface Dns {
  addresses: Resolver;
  services(name: string): Promise<{ name: string; port: number }[]>;
}

export const SYSTEM_DNS: Dns = { addresses: systemResolver, services: resolveSrv };

/** How a pod finds other backends' servers, and what it shows them. */
export interface Network {
  dial: Dialer;
  dns: Dns;
  credentials?: Credentials | undefined;
  /** The pod's service-account token for gates, as last read. */
  gateToken?: (() => string | undefined) | undefined;
}

export function accessFrom(network: Network, id: string, backend: Pick<Backend, 'auth' | 'tls' | 'gate'>): Access {
  return { ...accessTo(id, backend, network.credentials), gateToken: backend.gate ? network.gateToken : undefined };
}

/** A URL for each ready pod. */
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
