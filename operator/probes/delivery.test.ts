import { expect, test } from 'vitest';
import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { GATE_HEADER } from '../../core/table/gate.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { DIGEST, OTHER_DIGEST } from '../../test/support/operator-fixtures.ts';
import { startScripted } from '../../test/support/scripted-ollama.ts';
import { deliveryKey } from './delivery.ts';
import { probeBackend } from './probe.ts';
import { probeInterval } from './reconciler.ts';

const KEY = deliveryKey('ai/tiny', 'tiny');
const PIN = { resource: 'ai/tiny', model: 'tiny:latest', digest: DIGEST, state: 'Delivering' };

async function probe(status, body, headers = { [GATE_HEADER]: '1' }) {
  const answer = ({ response }) => response.writeHead(status, headers).end(JSON.stringify(body));
  const version = ({ response }) => response.writeHead(status === 503 ? 503 : 200, headers).end('{"version":"0.24.0"}');
  const { url, requests } = await startScripted({ routes: { [DELIVERY_PATH]: answer, '/api/version': version } });
  const replicas = [{ name: 'pod', url, notReady: true }];
  const plan = {
    backend: { protocol: 'Ollama' },
    replicas,
    pins: [],
    wanted: new Map([[KEY, DIGEST]]),
    known: new Map(),
  };
  const { results, deliveries } = await probeBackend(plan, {
    dial: createDialer(),
    signal: new AbortController().signal,
  });
  const paths = headers[GATE_HEADER] || status === 503 ? ['/api/version', DELIVERY_PATH] : ['/api/version'];
  expect([results, requests.map(({ path }) => path)]).toEqual([[], paths]);
  return deliveries[0];
}

test('a report is cut down to these pins, coarse progress and plain, short text', async () => {
  const error = { reason: 'SourceError', message: `\u001b[2Ja\nb\ud800${'x'.repeat(5000)}` };
  const { pins, bytesDone } = await probe(200, {
    pins: [
      { ...PIN, bytesDone: 449, bytesTotal: 1000, source: 'peer\u202e\u0000a', error },
      { ...PIN, resource: 'other/tiny' },
    ],
  });
  expect([...pins.keys()]).toEqual([KEY]);
  expect([...bytesDone]).toEqual([[KEY, 449]]);
  expect(pins.get(KEY)).toMatchObject({ percent: 40, bytesTotal: 1000, source: 'peer a' });
  expect(pins.get(KEY).error.message).toMatch(/^ \[2Ja b\ufffdx{504}…$/);
});

test('a report on another digest is from an old table', async () => {
  expect((await probe(200, { pins: [{ ...PIN, digest: OTHER_DIGEST, state: 'Converged' }] })).pins.size).toBe(0);
});

test.each([
  [200, { pins: [PIN] }, {}, { state: 'NotGated' }],
  [404, {}, {}, { state: 'NotGated' }],
  [401, {}, undefined, { state: 'Unreachable', message: expect.stringContaining('its gate wants a credential') }],
  ...[403, 404].map((status) => [
    status,
    {},
    undefined,
    { state: 'Unreachable', message: `${DELIVERY_PATH} answered ${status} instead of a report` },
  ]),
  [503, {}, {}, { state: 'Unreachable' }],
  [200, { pins: 'its own words' }, undefined, { message: `${DELIVERY_PATH} did not answer with a report` }],
])('%i with %j and headers %j is %j', async (status, body, headers, expected) => {
  expect(await probe(status, body, headers)).toMatchObject(expected);
});

test.each([
  ['Converged', 0, 10_000],
  ['NotGated', 0, 10_000],
  ['Delivering', 3_600_000, 2000],
  ['Waiting', 0, 2000],
  ['Waiting', 3_600_000, 10_000],
  ['Failed', 3_600_000, 10_000],
])('a gate that is %s for %i ms is asked again in %i', (state, unchangedMs, expected) => {
  expect(probeInterval(10_000, new Set([state]), unchangedMs)).toBe(expected);
});
