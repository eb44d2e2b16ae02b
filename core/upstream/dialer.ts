import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { connect, isIP, type LookupFunction, type Socket } from 'node:net';
import { networkInterfaces } from 'node:os';
import { resolve as absolute } from 'node:path';
import type { Access } from './access.ts';
import { forbiddenAddress, type Listener, reachesListener } from './address-guard.ts';
import { UpstreamError } from './error.ts';
import { createResolver, type Resolver } from './resolver.ts';

/** Where one server listens. A URL may carry a base path. */
export type ServerAddress = ({ url: string } | { path: string }) & Access;

/** Opens a socket that is still connecting. It throws, or the socket errors, if the address is forbidden. */
export type Dialer = (address: ServerAddress) => Socket;

/** The process has a single resolver, since all lookups share libuv's threads. */
export const systemResolver = createResolver(async (host) =>
  (await lookup(host, { all: true })).map(({ address }) => address),
);

export interface DialerOptions {
  /** This process's own listeners, asked at each dial, since they open after the dialer is made. */
  listeners?: () => readonly Listener[];
  /** This process's own Unix socket. */
  socket?: string | undefined;
  resolve?: Resolver;
}

/** Finds a peer that vanished without closing, in about 15 s. */
const TCP_KEEPALIVE = { keepAlive: true, keepAliveInitialDelay: 5000 };

/**
 * The only way out to a backend. It checks the very addresses that it then connects to, so a name cannot
 * resolve one way for the guard and another for the socket. It knows no proxy.
 */
export function createDialer({ listeners = () => [], socket, resolve = systemResolver }: DialerOptions = {}): Dialer {
  return (address) => {
    if ('path' in address) {
      const loops = socket !== undefined && absolute(socket) === absolute(address.path);
      if (loops) throw new UpstreamError('unreachable', "not dialled: the socket is modelpin's own");
      return connect({ path: address.path });
    }
    const { host, port } = hostAndPort(address.url);
    if (isIP(host)) guardedAddresses([host], port, listeners());
    const guardedLookup: LookupFunction = (name, _options, done) => {
      resolve(name)
        .then((ips) => guardedAddresses(ips, port, listeners()))
        .then(
          (addresses) => done(null, addresses),
          (error: Error) => done(error, []),
        );
    };
    return connect({ host, port, lookup: guardedLookup, autoSelectFamily: true, noDelay: true, ...TCP_KEEPALIVE });
  };
}

/** A name's addresses, ready to connect to. Throws if any one of them may not be dialled. */
export function guardedAddresses(ips: string[], port: number, listeners: readonly Listener[]): LookupAddress[] {
  if (ips.length === 0) throw new UpstreamError('unreachable', 'its name has no address');
  return ips.map((ip) => {
    const loops = listeners.some((listener) => reachesListener(ip, port, listener, interfaceAddresses));
    const reason = loops ? `port ${port} of ${ip} is modelpin's own` : forbiddenAddress(ip);
    if (reason) throw new UpstreamError('unreachable', `not dialled: ${reason}`);
    return { address: ip, family: isIP(ip) };
  });
}

export function hostAndPort(url: string): { host: string; port: number } {
  const { hostname, port, protocol } = new URL(url);
  return { host: hostname.replace(/^\[|\]$/g, ''), port: Number(port || (protocol === 'https:' ? 443 : 80)) };
}

export function httpUrl(host: string, port: number, secure = false): string {
  return `${secure ? 'https' : 'http'}://${isIP(host) === 6 ? `[${host}]` : host}:${port}`;
}

export function interfaceAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((list = []) => list.map(({ address }) => address));
}
