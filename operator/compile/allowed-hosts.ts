import { isIP } from 'node:net';
import { originOf } from '../../core/registry/repository.ts';
import { ipMatcher } from '../../core/upstream/address-guard.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';

export type HostFilter = (host: string) => boolean;
export type RepositoryFilter = (repository: string) => boolean;

const NAME = /^(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*$/;

/**
 * Entries are host names, `*.suffix` patterns, IP addresses and CIDR ranges. A name is matched as a name and an
 * address as an address: nothing is resolved, so the answer depends on Git alone. Throws on a malformed entry.
 */
export function allowedHosts(entries: readonly string[]): HostFilter {
  const ranges = entries.filter(isRange);
  const names = entries.filter((entry) => !isRange(entry)).map(plainName);
  const malformed = names.find((name) => !NAME.test(name));
  if (malformed !== undefined) {
    throw new Error(
      `allowed host ${JSON.stringify(malformed)} is not a name, a *.suffix, an IP address or a CIDR range; ` +
        'give no scheme or port',
    );
  }
  const inRanges = ipMatcher(ranges);
  return (host) => {
    if (isIP(host)) return inRanges(host);
    const name = plainName(host);
    return names.some((entry) => (entry.startsWith('*.') ? name.endsWith(entry.slice(1)) : name === entry));
  };
}

/** The same entries, each with an optional `:PORT`. One with no port allows any. */
export function allowedRegistries(entries: readonly string[]): RepositoryFilter {
  const registries = entries.map((entry) => {
    const [, name, bracketed, port] = /^(?:([^:[\]]+)|\[(.+)\])(?::(\d{1,5}))?$/.exec(entry) ?? [];
    const host = name ?? bracketed ?? entry;
    if (!isRange(host) && !NAME.test(plainName(host))) {
      throw new Error(
        `allowed registry ${JSON.stringify(entry)} is not a name, a *.suffix, an IP address or a CIDR range; ` +
          'give no scheme or path',
      );
    }
    return { allows: allowedHosts([host]), port };
  });
  return (repository) => {
    const origin = originOf(repository);
    if (!origin) return false;
    const { host, port } = hostAndPort(origin);
    return registries.some((each) => each.allows(host) && Number(each.port ?? port) === port);
  };
}

function isRange(entry: string): boolean {
  const [, address = '', bits = '0'] = /^([^/]+)(?:\/(\d{1,3}))?$/.exec(entry) ?? [];
  return isIP(address) !== 0 && Number(bits) <= (isIP(address) === 4 ? 32 : 128);
}

function plainName(name: string): string {
  return name.toLowerCase().replace(/\.$/, '');
}
