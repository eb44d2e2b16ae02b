// The address that names an anonymous caller.
import { isIP, isIPv6, SocketAddress } from 'node:net';

/** Bounds the work that a long header can cause. */
const MAX_HOPS = 32;
const WITH_PORT = /^\[(.+)\](?::\d+)?$|^([\d.]+):\d+$/;

/**
 * Each proxy adds its own peer to the right of X-Forwarded-For, so the first address from the right that is no trusted
 * proxy is the last that a trusted one wrote. With no such address, the client may have written all but the rightmost.
 */
export function clientAddress(peer: string, forwardedFor: string, isTrusted: (ip: string) => boolean): string {
  if (!forwardedFor || !isIP(peer) || !isTrusted(peer)) return peer;
  const hops = forwardedFor.split(',').slice(-MAX_HOPS).map(addressIn);
  // Nothing to the left of an entry that is no address can be believed.
  return hops.findLast((hop) => !hop || !isTrusted(hop)) ?? hops.at(-1) ?? peer;
}

/** In one spelling, and with no port or zone. */
function addressIn(hop: string): string | undefined {
  const [, bracketed, dotted] = WITH_PORT.exec(hop.trim()) ?? [];
  const address = bracketed ?? dotted ?? hop.trim();
  if (!isIPv6(address)) return isIP(address) ? address : undefined;
  return new SocketAddress({ address: address.replace(/%.*/, ''), family: 'ipv6' }).address;
}
