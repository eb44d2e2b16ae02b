import { BlockList, isIP, isIPv6 } from 'node:net';

export interface Listener {
  address: string;
  port: number;
}

/** Whether an IP address lies in any of these addresses or CIDR ranges. IPv4-mapped forms match too. */
export function ipMatcher(ranges: readonly string[]): (ip: string) => boolean {
  const list = new BlockList();
  for (const range of ranges) {
    const [address = '', bits] = range.split('/');
    list.addSubnet(address, Number(bits ?? (isIPv6(address) ? 128 : 32)), family(address));
  }
  return (ip) => list.check(ip, family(ip));
}

function family(ip: string): 'ipv4' | 'ipv6' {
  return isIPv6(ip) ? 'ipv6' : 'ipv4';
}

export const isLoopback = ipMatcher(['127.0.0.0/8', '::1']);
export const isUnspecified = ipMatcher(['0.0.0.0', '::']);
const isLinkLocal = ipMatcher(['169.254.0.0/16', 'fe80::/10']);
// The metadata services that lie outside the link-local ranges: AWS and Google over IPv6, and Alibaba.
const isMetadata = ipMatcher(['fd00:ec2::254', 'fd20:ce::254', '100.100.100.200']);

/** Whether a host's name or address stands for the machine that dials it. */
export function isThisMachine(host: string): boolean {
  return isIP(host) ? isLoopback(host) || isUnspecified(host) : /(^|\.)localhost\.?$/.test(host);
}

/** Why this address may never be dialled, whatever names it; undefined if it may. */
export function forbiddenAddress(ip: string): string | undefined {
  if (isLinkLocal(ip)) return `${ip} is a link-local address`;
  if (isMetadata(ip)) return `${ip} is a cloud metadata address`;
  return undefined;
}

/** Whether dialling `ip` and `port` would come back to `listener`, on a host with these interface addresses. */
export function reachesListener(ip: string, port: number, listener: Listener, interfaces: () => string[]): boolean {
  if (port !== listener.port) return false;
  if (isUnspecified(listener.address)) return isUnspecified(ip) || isLoopback(ip) || ipMatcher(interfaces())(ip);
  // The kernel takes a dial to 0.0.0.0 or :: for one to loopback.
  return ipMatcher([listener.address])(ip) || (isUnspecified(ip) && isLoopback(listener.address));
}
