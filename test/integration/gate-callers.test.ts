// Who asks a gate, and what is counted of them.

import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { UnsecuredJWT } from 'jose';
import { Agent, request } from 'undici';
import { describe, expect, test } from 'vitest';
import { injectPod } from '../../operator/inject/inject.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { gateTableText, startGateOn } from '../support/gate.ts';
import { certify } from '../support/guarded-nginx.ts';
import { applyAdditions } from '../support/json-patch.ts';
import { scrape } from '../support/metrics.ts';
import { loggedRequest, loggedRequests } from '../support/request-log.ts';
import { hold, startScripted, token } from '../support/scripted-ollama.ts';
import { scratch, startServe } from '../support/serve.ts';
import { DIGEST, startProxy } from '../support/sidecar.ts';
import { bearer, issuer, signer } from '../support/tokens.ts';

const [cluster, forger, successor] = await Promise.all(['one', 'one', 'two'].map(signer));
const policy = (fields) => ({
  callers: 'Authenticated',
  issuer,
  jwks: { keys: [cluster.jwk] },
  consumers: [{ resources: ['ai/pin-0'], namespaces: ['chat'] }],
  ...fields,
});

async function start(fields, script) {
  const ollama = await startScripted(script);
  return { ollama, gate: await startGateOn(ollama.url, { gate: policy(fields) }, { keys: { laptop: 'secret' } }) };
}

describe('under Authenticated', () => {
  test.each([
    ['no credential, from loopback', () => undefined, 'a key is needed'],
    ['a wrong key', () => 'ollama', 'the key is wrong'],
    ['an expired token', () => cluster.sign('chat', { exp: 1 }), 'exp'],
    ['a token that never expires', () => cluster.sign('chat', { exp: undefined }), 'exp'],
    ["the API server's own audience", () => cluster.sign('chat', { aud: issuer }), 'aud'],
    ['another issuer', () => cluster.sign('chat', { iss: 'https://other' }), 'iss'],
    ["a user's token", () => cluster.sign('chat', { sub: 'alice' }), 'service account'],
    ['a forged token', () => forger.sign('chat'), 'signature'],
    ['an unsigned token', () => new UnsecuredJWT(cluster.claimsOf('chat')).setExpirationTime('1h').encode(), 'refused'],
  ])('%s is a 401', async (_, credential, cause) => {
    const { gate, ollama } = await start();
    const offer = await credential();
    const { status, body } = await gate.generate({}, offer && bearer(offer));
    expect([status, body.error, ollama.prompts()]).toEqual([401, expect.stringContaining(cause), []]);
  });

  test('a consumer and a key get in, and no other namespace on any route', async () => {
    const { gate } = await start();
    expect((await gate.generate({}, bearer(await cluster.sign('chat')))).status).toBe(200);
    expect((await gate.generate({}, { headers: { 'x-api-key': 'secret' } })).status).toBe(200);
    expect((await loggedRequests(gate, 2)).map(({ caller }) => caller)).toEqual(['namespace/chat', 'key/laptop']);

    const other = bearer(await cluster.sign('other'));
    const body = { model: 'tiny', prompt: 'hello', stream: false };
    const items = [{ id: 1, messages: [{ role: 'user', content: 'hello' }] }];
    for (const path of ['/api/generate', '/api/show', '/strict/tiny/api/generate']) {
      expect([path, (await gate.call(path, body, other)).status]).toEqual([path, 403]);
    }
    const batch = await gate.call('/api/v1/batch', { items: [{ ...items[0], model: 'tiny' }] }, other);
    expect(batch.body.results[0].error.type).toBe('forbidden');
  });

  test('Pass lets in no namespace that consumes nothing here', async () => {
    const listing = ['tiny', 'free'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
    const { gate } = await start({ unpinned: 'Pass' }, { listing });
    const statusOf = async (namespace) =>
      (await gate.generate({ model: 'free' }, bearer(await cluster.sign(namespace)))).status;
    expect([await statusOf('chat'), await statusOf('other')]).toEqual([200, 403]);
  });

  test("the probes' routes need nothing", async () => {
    const { gate } = await start();
    for (const path of ['/', '/api/version', '/api/tags']) expect((await gate.call(path)).status).toBe(200);
    expect((await gate.call('/api/ps')).status).toBe(401);
  });

  test('tokens of the old and the new key are both taken, until the old key leaves the table', async () => {
    const { gate } = await start();
    const tokens = [await cluster.sign('chat'), await successor.sign('chat')];
    const statuses = async (...keys) => {
      gate.load({ gate: policy({ jwks: { keys: keys.map(({ jwk }) => jwk) } }) });
      return Promise.all(tokens.map(async (each) => (await gate.generate({}, bearer(each))).status));
    };
    expect([await statuses(cluster, successor), await statuses(successor)]).toEqual([
      [200, 200],
      [401, 200],
    ]);
  });

  test.each([
    ['sidecar', {}],
    ['gate', { 'modelpin.dev/gate': 'gpu' }],
  ])("a %s's token is taken four hours after the kubelet should have renewed it", async (_, labels) => {
    const containers = [{ name: 'ollama', image: labels['modelpin.dev/gate'] ? 'ollama/ollama' : 'app' }];
    const pod = { metadata: { labels }, spec: { containers } };
    const { volumes } = applyAdditions(pod, injectPod(pod, { image: 'modelpin' }).patch).spec;
    const [{ serviceAccountToken }] = volumes.flatMap(({ projected }) => projected?.sources ?? []);
    const life = serviceAccountToken.expirationSeconds;
    const iat = Math.floor(Date.now() / 1000 - 0.8 * life - 4 * 3600);
    const { gate } = await start();
    expect((await gate.generate({}, bearer(await cluster.sign('chat', { iat, exp: iat + life })))).status).toBe(200);
  });

  test("a caller cannot see another's batch", async () => {
    const { gate } = await start();
    const items = [{ id: 1, messages: [{ role: 'user', content: 'hello' }] }];
    const { headers } = await gate.call('/api/v1/batch', { model: 'tiny', items }, bearer('secret'));
    const other = bearer(await cluster.sign('chat'));
    expect((await gate.call(headers.location, undefined, bearer('secret'))).status).toBe(200);
    expect((await gate.call(headers.location, undefined, other)).status).toBe(404);
    expect((await gate.call('/api/v1/batch', undefined, other)).body).toEqual({ batches: [] });
  });
});

test('under Anyone, a dummy key or a bad token is an anonymous caller', async () => {
  const { gate } = await start({ callers: 'Anyone' });
  for (const offer of ['ollama', await forger.sign('chat')]) {
    const answer = await gate.generate({}, bearer(offer));
    expect(answer.status).toBe(200);
    expect((await loggedRequest(gate, answer)).caller).toBe('anonymous/127.0.0.1');
  }
});

test("one caller's backlog leaves memory for the others", async () => {
  const held = hold();
  const ollama = await startScripted(held);
  const gate = await startGateOn(ollama.url, {}, { keys: { laptop: 'secret' }, limits: { heldBytes: 1_000_000 } });
  const prompt = 'x'.repeat(100_000);
  const backlog = Array.from({ length: 12 }, () => gate.generate({ prompt }));
  await waitFor('refusals', () => gate.logs.filter(({ outcome }) => outcome === 'busy').length === 8);
  const other = gate.generate({ prompt }, bearer('secret'));
  await waitFor('it to wait', () => gate.state.backends.waiting === 4);
  held.open();
  expect((await other).status).toBe(200);
  await Promise.all(backlog);
  await waitFor('all to be given back', () => gate.state.memory.byOwner.size === 0);
});

test('a request that is passed through gives up its slot when Ollama stalls', async () => {
  const listing = ['tiny', 'free'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
  const ollama = await startScripted({ listing, ...hold() });
  const gate = await startGateOn(ollama.url, { backend: { stallTimeout: '200ms' }, gate: { unpinned: 'Pass' } });
  expect((await gate.generate({ model: 'free' })).code).toBe('timeout');
});

test('an anonymous caller finds a batch by its id alone', async () => {
  const { gate } = await start({ callers: 'Anyone' });
  const items = [{ id: 1, messages: [{ role: 'user', content: 'hello' }] }];
  const { headers } = await gate.call('/api/v1/batch', { model: 'tiny', items });
  expect([(await gate.call(headers.location)).status, (await gate.call('/api/v1/batch')).body]).toEqual([
    200,
    { batches: [] },
  ]);
});

test('a gate with no table refuses', async () => {
  const gate = await startGateOn((await startScripted()).url, undefined);
  expect((await gate.generate()).code).toBe('no_table');
});

test('a sidecar shows its token to a gate that its table names as one, and to nothing else', async () => {
  const { gate, ollama } = await start();
  const mine = await cluster.sign('chat');
  const through = async ({ url }, spec) => {
    const backends = { gpu: { address: { kind: 'balanced', url }, ...spec } };
    return (await startProxy({ backends }, { gateToken: () => mine })).generate();
  };
  expect((await through(gate, { gate: {} })).status).toBe(200);
  expect(await through(gate, {})).toMatchObject({ status: 401, code: 'unauthorized' });
  expect((await through(ollama, { gate: {} })).status).toBe(200);
  expect(JSON.stringify([ollama.requests, gate.logs])).not.toContain(mine);
});

test('usage is counted by caller, that of an abandoned stream too', async () => {
  const { gate, ollama } = await start();
  await gate.generate({}, bearer('secret'));
  ollama.answer = ({ write }) => write(token('a'), token('b'), token('c'));
  const { body } = await gate.open('/api/generate', { model: 'tiny', prompt: 'hello' }, bearer('secret'));
  await once(body, 'data');
  body.destroy();
  await waitFor('its end', () => gate.logs.some(({ outcome }) => outcome === 'client_gone'));
  const metrics = await scrape(gate.adminPort);
  expect(metrics).toMatchObject({
    'modelpin_gate_requests_total{caller="key/laptop",outcome="ok"}': 1,
    'modelpin_gate_tokens_total{caller="key/laptop",kind="prompt"}': 9,
    'modelpin_gate_tokens_total{caller="key/laptop",kind="output"}': 5,
  });
  expect(metrics['modelpin_gate_server_seconds_total{caller="key/laptop"}']).toBeGreaterThan(0);
});

test('a laptop gets in over TLS, and keys and certificate change with no restart', async () => {
  const [{ url: upstream }, files, keys] = [await startScripted(), scratch(), scratch()];
  const install = ({ cert, key }) => [
    `--tls-cert=${files.write('tls.crt', cert)}`,
    `--tls-key=${files.write('tls.key', key)}`,
  ];
  const [first, second] = [await certify('localhost'), await certify('localhost')];
  keys.write('laptop', '\ufeffsecret\r\n');
  keys.write('empty', '');
  const table = files.write('table.json', gateTableText({ gate: { callers: 'Authenticated' } }));
  const flags = [
    `--table=${table}`,
    `--upstream=${upstream}`,
    '--listen=127.0.0.1',
    `--keys-dir=${keys.path}`,
    ...install(first),
  ];
  const gate = await startServe(flags, {}, [join(import.meta.dirname, '../../dist/gate.js')]);

  async function ask({ ca }, key) {
    const dispatcher = new Agent({ connect: { ca, servername: 'localhost' } });
    const body = JSON.stringify({ model: 'tiny', prompt: 'x'.repeat(100_000), stream: false });
    const options = { method: 'POST', body, dispatcher, ...bearer(key) };
    const { statusCode, headers } = await request(`https://127.0.0.1:${gate.port}/api/generate`, options);
    await dispatcher.destroy();
    return headers['modelpin-digest'] ?? statusCode;
  }
  expect([await ask(first, 'secret'), await ask(first, '')]).toEqual([DIGEST, 401]);
  expect((await gate.generate({ prompt: 'x'.repeat(100_000) }, bearer('secret'))).status).toBe(200);
  await expect(ask(second, 'secret')).rejects.toThrow();

  install(second);
  rmSync(join(keys.path, 'laptop'));
  keys.write('desktop', 'another');
  await waitFor('the new key', async () => (await ask(second, 'another')) === DIGEST);
  expect(await ask(second, 'secret')).toBe(401);
});
