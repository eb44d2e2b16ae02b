import { generateKeyPairSync, randomBytes, sign } from 'node:crypto';
import { request } from 'node:https';
import { json } from 'node:stream/consumers';
import { afterAll, beforeAll, describe, expect, inject, onTestFinished, test } from 'vitest';
import { certify } from '../support/guarded-nginx.ts';
import { backend, object, pin, service } from '../support/operator-fixtures.ts';
import { callFrom, generate } from './support/calls.ts';
import { apply, createNamespace, forward, get, kubectl, table, until } from './support/cluster.ts';
import { ollamaSet, weights } from './support/ollama.ts';
import { sharedPin } from './support/pins.ts';
import { SHARED } from './support/release.ts';
import { SHAPES, shaped } from './support/shapes.ts';
import { INJECT, pod } from './support/workloads.ts';

const SERVERS = 'e2e-gate-servers';
const APPS = 'e2e-gate-apps';
/** No pin names it among its consumers, and its one pod has no sidecar. */
const OUTSIDE = 'e2e-gate-outside';
const BARE = `${OUTSIDE}/bare`;
const APP_PODS = Array.from({ length: 10 }, (_, index) => `${APPS}/app-${index}`);
const SIDECAR = 'localhost:11434';
const STRICT = `strict.${SHARED}:11434`;
/** For a shell in Ollama's container. */
const MODELS = `\${OLLAMA_MODELS:-$HOME/.ollama/models}`;
const KEY = randomBytes(16).toString('hex');
const { tiny } = inject('digests');
const certificate = await certify('ollama.example.com');

const answered = (digest = tiny, verified = 'weights') => ({
  status: 200,
  done: true,
  inference_provenance: { model_digest: digest, verified },
});
const callOnce = async (from, call) => (await callFrom(from, [call]))[0];
const inOllama = (name, script) => kubectl('exec', '-n', SERVERS, name, '-c', 'ollama', '--', 'sh', '-ec', script);

function gatedOllama(name, spec, annotations) {
  const { metadata, spec: podSpec } = ollamaSet(name, 1).spec.template;
  const labels = { ...metadata.labels, serves: name, 'modelpin.dev/gate': name };
  const id = `${SHARED}/${name}`;
  return [
    backend(id, { service: { name }, concurrency: 1, ...spec }),
    service(id, { selector: { serves: name } }),
    object('v1', 'Pod', id, { spec: podSpec }, { labels, annotations }),
  ];
}

const on = (...names) => ({
  backends: names.map((name) => ({ name, model: 'tiny' })),
  consumers: { namespaceSelector: { matchLabels: { 'kubernetes.io/metadata.name': APPS } } },
});
const IN_SHARED = [
  object('v1', 'Secret', `${SHARED}/gate-keys`, { stringData: { laptop: KEY } }),
  object('v1', 'Secret', `${SHARED}/gate-tls`, {
    stringData: { 'tls.crt': certificate.cert, 'tls.key': certificate.key },
  }),
  ...gatedOllama(
    'strict',
    { priority: 1, gate: { callers: 'Authenticated' } },
    { 'modelpin.dev/gate-keys': 'gate-keys', 'modelpin.dev/gate-tls': 'gate-tls' },
  ),
  ...gatedOllama('spare', { priority: 2, gate: {} }),
  service(`${SHARED}/spare-headless`, { selector: { serves: 'spare' }, clusterIP: 'None' }),
  sharedPin('gate-strict', tiny, on('strict')),
  sharedPin('gate-spare', tiny, on('spare')),
  sharedPin('gate-waits', tiny, on('strict', 'spare')),
  sharedPin('gate-spills', tiny, { ...on('strict', 'spare'), spillover: 'WhenBusy' }),
];

beforeAll(async () => {
  await Promise.all([
    createNamespace(SERVERS, { ...INJECT, 'pod-security.kubernetes.io/enforce': 'baseline' }),
    createNamespace(APPS, INJECT),
    createNamespace(OUTSIDE),
  ]);
  await apply(
    ...IN_SHARED,
    weights(SERVERS),
    ...Object.keys(SHAPES).flatMap((name) => [
      backend(`${SERVERS}/${name}`, {
        service: { name },
        gate: { unpinned: name === 'app-template' ? 'Pass' : 'Refuse' },
      }),
      ...shaped(SERVERS, name),
    ]),
    ...[BARE, ...APP_PODS].map((id) => pod(id)),
  );
  for (const namespace of [SERVERS, APPS, OUTSIDE]) await until('Ready', namespace, 'pods', '--all');
  await until('Ready', SHARED, 'pod/strict', 'pod/spare', 'pinnedmodel/gate-strict', 'pinnedmodel/gate-spare');
});

afterAll(async () => {
  await kubectl(
    'delete',
    '-n',
    SHARED,
    '--wait=false',
    ...IN_SHARED.map(({ kind, metadata }) => `${kind}/${metadata.name}`),
  );
  await kubectl('delete', 'namespaces', '--wait=false', SERVERS, APPS, OUTSIDE);
});

describe.each(Object.keys(SHAPES))('a pod shaped as %s makes it', (name) => {
  const host = `${name}.${SERVERS}:11434`;
  let digest;

  beforeAll(async () => {
    const manifest = `${MODELS}/manifests/*/library/tiny/latest`;
    [digest] = (await inOllama(name, `sha256sum ${manifest}`)).split(' ');
    const context = { tokens: 512, defaultOutputTokens: 8 };
    await apply(pin(`${SERVERS}/${name}`, { model: 'tiny', digest, backends: [{ name }], context }));
  });

  test("is gated by the label alone, and an app with no sidecar has the pin's promises", async () => {
    await expect.poll(() => callOnce(BARE, generate(host, 'tiny'))).toMatchObject(answered(digest));
    const { spec, status } = await get(SERVERS, `pod/${name}`);
    expect(spec.initContainers.filter(({ restartPolicy }) => restartPolicy)).toMatchObject([{ name: 'modelpin-gate' }]);
    const statuses = [...status.initContainerStatuses, ...status.containerStatuses];
    expect(statuses.filter(({ restartCount }) => restartCount > 0)).toEqual([]);

    const [, own] = spec.containers[0].env.find(({ name }) => name === 'OLLAMA_HOST').value.split(':');
    expect(
      await callFrom(BARE, [
        generate(host, 'tiny', { prompt: 'x'.repeat(600) }),
        { url: `http://${host}/api/delete`, method: 'DELETE', body: { model: 'tiny' } },
        generate(`${status.podIP}:${own}`, 'tiny'),
        generate(host, 'tiny'),
      ]),
    ).toMatchObject([{ status: 413 }, { status: 403 }, { error: 'ECONNREFUSED' }, answered(digest)]);
  });

  test('serves nothing from an overwritten weights file, until it is put back', async () => {
    const blob = `${MODELS}/blobs/sha256-$(sha256sum /weights/tiny.gguf | cut -c1-64)`;
    await inOllama(name, `test -f ${blob}; cat /weights/other.gguf > ${blob}`);
    expect(await callOnce(BARE, generate(host, 'tiny'))).toMatchObject({
      status: 503,
      headers: { 'modelpin-error': 'pin_mismatch' },
    });
    await inOllama(name, `cat /weights/tiny.gguf > ${blob}`);
    await expect.poll(() => callOnce(BARE, generate(host, 'tiny'))).toMatchObject(answered(digest));
  });
});

test('only Pass lets an unpinned model through, and it lets no pinned one be deleted', async () => {
  const [passes, refuses] = ['app-template', 'plain'].map((name) => `${name}.${SERVERS}:11434`);
  const remove = (model) => ({ url: `http://${passes}/api/delete`, method: 'DELETE', body: { model } });
  const options = { num_predict: 2 };
  const outcomes = await callFrom(BARE, [
    generate(passes, 'other', { options }),
    generate(refuses, 'other', { options }),
    ...['TINY:latest', 'library/tiny'].map(remove),
  ]);
  expect(outcomes.map(({ status }) => status)).toEqual([200, 404, 403, 403]);
});

describe('under Authenticated', () => {
  const tokenOf = async (namespace, audience = 'modelpin.dev/gate') =>
    (await kubectl('create', 'token', 'default', '-n', namespace, `--audience=${audience}`)).trim();

  test("a consumer's sidecar gets in with its own token", async () => {
    await expect.poll(() => callOnce(APP_PODS[0], generate(SIDECAR, 'gate-strict'))).toMatchObject(answered());
    expect(await kubectl('logs', '-n', SHARED, 'strict', '-c', 'modelpin-gate')).toContain(`namespace/${APPS}`);
  });

  test('another namespace is refused, and so is a token that is missing, forged or for another audience', async () => {
    const [good, outsider, otherAudience] = await Promise.all([
      tokenOf(APPS),
      tokenOf(OUTSIDE),
      tokenOf(APPS, 'other'),
    ]);
    const claims = good.slice(0, good.lastIndexOf('.'));
    const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 });
    const forged = `${claims}.${sign('sha256', Buffer.from(claims), privateKey).toString('base64url')}`;
    const calls = [good, outsider, undefined, forged, otherAudience].map((token) => ({
      ...generate(STRICT, 'gate-strict'),
      token,
    }));
    expect((await callFrom(BARE, calls)).map(({ status }) => status)).toEqual([200, 403, 401, 401, 401]);
  });

  test('a laptop gets in over TLS with its key, and with no other', async () => {
    await using tunnel = await forward(SHARED, 'strict');
    async function ask(key) {
      const options = {
        method: 'POST',
        ca: certificate.ca,
        servername: 'ollama.example.com',
        headers: { authorization: `Bearer ${key}` },
      };
      const response = await new Promise((resolve, reject) => {
        request(`${tunnel.url.replace('http', 'https')}/api/generate`, options, resolve)
          .on('error', reject)
          .end(JSON.stringify(generate('', 'gate-strict').body));
      });
      return { ...(await json(response)), status: response.statusCode };
    }
    expect([await ask(KEY), await ask('wrong')]).toMatchObject([answered(), { status: 401 }]);
  });
});

describe('ten pods, each with one request at a time, and concurrency 1', () => {
  async function together(model, verified = 'weights') {
    const calls = Array(3).fill(generate(SIDECAR, model, { options: { num_predict: 200 } }));
    const at = Date.now() + 5000;
    const outcomes = (await Promise.all(APP_PODS.map((id) => callFrom(id, calls, { at })))).flat();
    expect(outcomes).toMatchObject(Array(30).fill(answered(tiny, verified)));
    return outcomes;
  }
  /** The mean number of requests inside Ollama, by the time that it says each spent there. */
  function meanAtOnce(outcomes) {
    const ms = Math.max(...outcomes.map(({ ended }) => ended)) - Math.min(...outcomes.map(({ sent }) => sent));
    return outcomes.reduce((sum, { total_duration }) => sum + total_duration / 1e6, 0) / ms;
  }
  const backendsOf = (outcomes) => new Set(outcomes.map(({ headers }) => headers['modelpin-backend']));

  test('take turns on a gated Ollama, and crowd one with no gate', async () => {
    const outcomes = await together('gate-waits');
    expect(backendsOf(outcomes)).toEqual(new Set(['strict']));
    expect(meanAtOnce(outcomes)).toBeLessThanOrEqual(1);
    expect(meanAtOnce(await together('tiny', 'manifest'))).toBeGreaterThan(2);
  });

  test('spill to an idle spare with WhenBusy', async () => {
    expect(backendsOf(await together('gate-spills'))).toEqual(new Set(['strict', 'spare']));
  });
});

test('a sidecar works through a Service whose replicas are only partly gated', async () => {
  await kubectl('label', '-n', SHARED, 'pod/primary-0', 'serves=spare');
  onTestFinished(() => kubectl('label', '-n', SHARED, 'pod/primary-0', 'serves-'));

  /** Goes on until both replicas have answered: behind a ClusterIP, each new connection takes one by chance. */
  async function bothAnswer(name, concurrency) {
    await apply(backend(`${SHARED}/spare`, { service: { name }, concurrency, priority: 2, gate: {} }));
    const delivered = async () => (await table(APPS)).backends[`${SHARED}/spare`];
    await expect.poll(delivered).toMatchObject({ concurrency });
    const verified = new Set();
    for (let round = 0; round < 20 && verified.size < 2; round++) {
      const outcomes = await callFrom(APP_PODS[round % 10], Array(3).fill(generate(SIDECAR, 'gate-spare')), {
        workers: 4,
      });
      expect(outcomes).toMatchObject(
        Array(12).fill({ status: 200, done: true, inference_provenance: { model_digest: tiny } }),
      );
      for (const { inference_provenance } of outcomes) verified.add(inference_provenance.verified);
    }
    expect(verified).toEqual(new Set(['weights', 'manifest']));
  }
  await bothAnswer('spare', 4);
  await bothAnswer('spare-headless', 2);
});
