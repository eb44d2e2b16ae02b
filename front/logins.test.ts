import { expect, test } from 'vitest';
import { Logins } from './logins.ts';

const FLOOD = 100;

/** How many checks of a flood end before that of a client which comes after all of them. */
async function endedBefore(flooder, client) {
  const logins = new Logins({ refresh() {}, modelEndpoints: () => [] });
  function check([remoteAddress, forwardedFor], key) {
    const request = { socket: { remoteAddress }, headers: { 'x-forwarded-for': forwardedFor } };
    const exchange = { request, context: {}, state: { table: { routes: [{ targets: [] }] } } };
    return logins.check(exchange, { headers: { authorization: `Bearer ${key}` }, query: '' });
  }
  let ended = 0;
  const flood = Array.from({ length: FLOOD }, (_, index) => check(flooder(index), index).then(() => ended++));
  const ahead = await check(client, 'own').then(() => ended);
  await Promise.all(flood);
  return ahead;
}

test.each([
  ['another address', () => ['10.0.0.1'], ['10.0.0.2']],
  ['the same Ingress', (index) => ['10.0.0.1', `10.9.9.${index}, 10.1.0.1`], ['10.0.0.1', '10.1.0.2']],
  ['an address that writes its own X-Forwarded-For', (index) => ['10.0.0.1', `10.9.9.${index}`], ['10.0.0.2']],
])('a client does not wait for a flood of keys from %s', async (_, flooder, client) => {
  expect(await endedBefore(flooder, client)).toBeLessThan(16);
});

test('a client waits for its own flood', async () => {
  expect(await endedBefore(() => ['10.0.0.1'], ['10.0.0.1'])).toBe(FLOOD);
});
