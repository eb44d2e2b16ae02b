import { expect, test } from 'vitest';
import { addressRange } from '../../core/table/gate.ts';
import { ipMatcher } from '../../core/upstream/address-guard.ts';
import { anonymousAt } from '../../proxy/listeners/http/connections.ts';
import { clientAddress } from './address.ts';

const isTrusted = ipMatcher(['10.42.0.0/16', 'fd00::/64']);

test.each([
  ['a peer that is no trusted proxy', '192.0.2.1', '198.51.100.7', '192.0.2.1'],
  ['no header', '10.42.0.1', '', '10.42.0.1'],
  ['an address that the client wrote', '10.42.0.1', '203.0.113.9, 192.0.2.1', '192.0.2.1'],
  ['a trusted address that the client wrote', '10.42.0.1', '10.42.0.9, 192.0.2.1', '192.0.2.1'],
  ['two proxies', 'fd00::1', '203.0.113.9,192.0.2.1,\t10.42.0.2', '192.0.2.1'],
  ['only trusted hops', '10.42.0.1', '10.42.0.9, 10.42.0.2', '10.42.0.2'],
  ['garbage from the client', '10.42.0.1', '"\n, 192.0.2.1', '192.0.2.1'],
  ['garbage from the proxy', '10.42.0.1', '203.0.113.9, unknown', '10.42.0.1'],
  ['an empty last entry', '10.42.0.1', '203.0.113.9,', '10.42.0.1'],
  ['garbage from an earlier proxy', '10.42.0.1', '203.0.113.9, unix:, 10.42.0.2', '10.42.0.2'],
  ['an octal address', '10.42.0.1', '0300.0.2.1', '10.42.0.1'],
  ['ports', '10.42.0.1', '192.0.2.1:5000, [fd00::2]:443', '192.0.2.1'],
  ['IPv4-mapped addresses', '::ffff:10.42.0.1', '::FFFF:c000:201, ::ffff:a2a:2', '192.0.2.1'],
  ['a long IPv6 spelling', '10.42.0.1', '[2001:0DB8:0:0:0:0:0:1]', '2001:db8::1'],
  ['a zone', '10.42.0.1', '2001:db8::1%anything', '2001:db8::1'],
  ['a very long header', '10.42.0.1', `203.0.113.9${', 10.42.0.2'.repeat(1000)}`, '10.42.0.2'],
])('with %s', (_, peer, header, address) => {
  expect(anonymousAt(clientAddress(peer, header, isTrusted)).name).toBe(`anonymous/${address}`);
});

test.each(['10.0.0.1', '0.0.0.0/0', '10.42.0.1/16', '::', '::1/128', 'FD00:1::/64'])('%s is a range', (range) => {
  expect(ipMatcher([addressRange.parse(range)])(range.split('/')[0])).toBe(true);
});

test.each(['', 'nginx', '10.0.0.0/33', '10.0.0/8', '010.0.0.1', '10.0.0.1:80', '::/129', '1::2::3', '10.0.0.1\n'])(
  '%j is no range',
  (range) => expect(addressRange.safeParse(range).success).toBe(false),
);
