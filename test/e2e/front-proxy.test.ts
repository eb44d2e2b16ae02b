// nginx, the chart's front proxy, and gates before a real Ollama and a real llama-server. The tests run in order.
import { randomBytes } from 'node:crypto';
import OpenAI from 'openai';
import { afterAll, beforeAll, expect, inject, test } from 'vitest';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { backend, object, pin, service } from '../support/operator-fixtures.ts';
import { MAIN } from '../support/serve.ts';
import { clientOf } from '../support/sidecar.ts';
import { sshKey } from '../support/ssh-keys.ts';
import { apply, createNamespace, forward, get, kubectl, settings, start, until } from './support/cluster.ts';
import { killGate } from './support/empty-ollama.ts';
import { llamaImage, nginxImage } from './support/images.ts';
import { LLAMA_SHAPES, llamaPod, lockedModel } from './support/llama-shapes.ts';
import { ollamaSet, weights } from './support/ollama.ts';
import { helm, SHARED, SYSTEM } from './support/release.ts';
import { startTraffic } from './support/traffic.ts';
import { ollamaContainer, pod } from './support/workloads.ts';

const [SERVERS, OUTSIDE] = ['e2e-fleet', 'e2e-fleet-users'];
const FRONT = ['-n', SYSTEM, '--selector=app.kubernetes.io/component=front-proxy'];
const KEYS = Object.fromEntries(
  ['sdk', 'script', 'intern', 'load'].map((name) => [name, randomBytes(16).toString('hex')]),
);
const laptop = sshKey();
const LOCK = lockedModel(1);
/** Each model is called as its backend and that backend's pod. */
const DIGESTS = { ollama: inject('digests').tiny, llama: LOCK.digest };
const MODELS = Object.keys(DIGESTS);
const as = (key) => ({ headers: { authorization: `Bearer ${key}` } });

let tunnel;
let door;

function servers(image) {
  const gate = { callers: 'Authenticated', limits: [{ keys: ['intern'], tokensPerDay: 1 }] };
  const annotations = { 'modelpin.dev/gate-keys': 'keys' };
  const { spec } = ollamaSet('ollama', 1).spec.template;
  const labels = { app: 'ollama', 'modelpin.dev/gate': 'ollama' };
  const llama = llamaPod(`${SERVERS}/llama`, image, LLAMA_SHAPES.llmkube(image), { gate });
  llama.at(-1).metadata.annotations = annotations;
  const context = { tokens: 512, maxOutputTokens: 8 };
  return [
    weights(SERVERS),
    object('v1', 'Secret', `${SERVERS}/keys`, { stringData: { ...KEYS, laptop: laptop.line } }),
    backend(`${SERVERS}/ollama`, { service: { name: 'ollama' }, gate }),
    service(`${SERVERS}/ollama`, { selector: { app: 'ollama' } }),
    object(
      'v1',
      'Pod',
      `${SERVERS}/ollama`,
      { spec: { ...spec, shareProcessNamespace: true } },
      { labels, annotations },
    ),
    ...llama,
    pin(`${SERVERS}/ollama`, { digest: DIGESTS.ollama, backends: [{ name: 'ollama', model: 'tiny' }], context }),
    pin(`${SERVERS}/llama`, {
      digest: LOCK.digest,
      backends: [{ name: 'llama' }],
      context,
      delivery: { manifests: [LOCK.text] },
    }),
  ];
}

/** With kept-alive connections, and with no second try of any request. */
async function startNginx(image) {
  const id = `${OUTSIDE}/nginx`;
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path /tmp;`);
  const config = `daemon off; master_process off; pid /tmp/pid; events {}
    http { access_log off; ${temporary.join(' ')}
      upstream front { server ${(await get(SYSTEM, 'service/modelpin-front-proxy')).spec.clusterIP}:11434; keepalive 8; }
      server { listen 11434; location / {
        proxy_pass http://front; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_next_upstream off;
      } } }`;
  await apply(
    object('v1', 'ConfigMap', id, { data: { 'nginx.conf': config } }),
    service(id, { selector: { app: 'nginx' } }),
  );
  const nginx = {
    ...pod(id).spec.containers[0],
    image,
    command: ['/nginx/sbin/nginx', '-p', '/tmp', '-e', 'stderr', '-c', '/config/nginx.conf'],
    volumeMounts: [{ name: 'config', mountPath: '/config' }],
    readinessProbe: { httpGet: { port: 11434 }, periodSeconds: 1, timeoutSeconds: 5 },
  };
  await start(
    pod(id, {
      labels: { app: 'nginx' },
      containers: [nginx],
      volumes: [{ name: 'config', configMap: { name: 'nginx' } }],
    }),
  );
}

async function loggedAt(model) {
  const log = await kubectl('logs', '-n', SERVERS, model, '-c', 'modelpin-gate');
  const lines = log.split('\n').flatMap((line) => (line.startsWith('{') ? JSON.parse(line) : []));
  return lines.filter(({ outcome, outputTokens }) => outcome === 'ok' && outputTokens).map(({ caller }) => caller);
}

beforeAll(async () => {
  const [llama, nginx] = await Promise.all([
    llamaImage(),
    nginxImage(),
    createNamespace(SERVERS, { 'pod-security.kubernetes.io/enforce': 'baseline' }),
    createNamespace(OUTSIDE),
  ]);
  const backends = [{ to: [{ namespaceSelector: {} }], ports: [{ port: 11434 }, { port: 8080 }] }];
  const values = [`--set=frontProxy.enabled=true,sharedNamespaces={${SHARED},${SERVERS}}`];
  await helm('upgrade', '--wait', ...values, `--set-json=networkPolicy.backends=${JSON.stringify(backends)}`);
  await apply(...servers(llama));
  const idle = ollamaContainer('app', ['sh', '-c', 'trap exit TERM; sleep 3600 & wait'], {
    image: settings.newOllamaImage,
  });
  await Promise.all([startNginx(nginx), start(pod(`${OUTSIDE}/laptop`, { containers: [idle] }))]);
  await until('Ready', SERVERS, 'pods,pinnedmodels', '--all');
  tunnel = await forward(OUTSIDE, 'nginx');
  door = clientOf(tunnel.url);
  // Each new connection may reach either replica.
  const listed = async () => (await door.call('/v1/models', undefined, as(KEYS.sdk))).body?.data?.length;
  const isListed = async () => (await Promise.all(Array.from({ length: 8 }, listed))).every((count) => count === 2);
  await waitFor('both models', isListed, 120_000);
}, 600_000);

afterAll(async () => {
  await tunnel?.[Symbol.asyncDispose]();
  await kubectl('delete', 'namespaces', '--wait=false', SERVERS, OUTSIDE);
  await helm('upgrade', '--wait');
});

const inLaptop = (script) =>
  kubectl('exec', '-n', OUTSIDE, 'laptop', '--', 'sh', '-ec', `export OLLAMA_HOST=nginx:11434; ${script}`);

test.each(MODELS)('ollama run, the OpenAI SDK and a Basic password reach %s, each as itself', async (model) => {
  await inLaptop(
    `mkdir -p ~/.ollama; echo '${laptop.pem}' > ~/.ollama/id_ed25519; OLLAMA_AUTH=1 ollama run ${model} Hi`,
  );
  const request = { model, messages: [{ role: 'user', content: 'Hi' }] };
  const proof = { inference_provenance: { model_digest: DIGESTS[model], verified: 'weights' } };
  const openai = new OpenAI({ baseURL: `${tunnel.url}/v1`, apiKey: KEYS.sdk, maxRetries: 0 });
  expect(await openai.chat.completions.create(request)).toMatchObject(proof);
  const basic = { headers: { authorization: `Basic ${btoa(`me:${KEYS.script}`)}` } };
  expect((await door.chat(request, basic)).body).toMatchObject(proof);
  const people = async () => (await loggedAt(model)).filter((caller) => caller.startsWith('key/'));
  await expect.poll(people).toEqual(['key/laptop', 'key/sdk', 'key/script']);
});

test("a wrong key is a 401, and Ollama's command says how to log in", async () => {
  const reads = ['/', '/api/version', '/api/tags', '/api/ps', '/v1/models', '/health', '/api/v1/batch', '/other'];
  const posts = ['/api/chat', '/api/show', '/api/pull', '/v1/chat/completions', '/v1/messages', '/api/v1/batch'];
  const answers = [
    ...reads.map((path) => door.call(path, undefined, as('wrong'))),
    ...posts.map((path) => door.call(path, { model: 'llama' }, as('wrong'))),
  ];
  expect((await Promise.all(answers)).map(({ status }) => status)).toEqual(answers.map(() => 401));
  await expect(inLaptop('ollama run llama Hi')).rejects.toThrow(/set OLLAMA_AUTH=1.*exit code 1/s);
});

test("a caller at its limit gets 429 after a gate's restart too, while others are served", async () => {
  const ask = async (key) => {
    const { status, code } = await door.generate({ model: 'ollama' }, as(key));
    return code ?? status;
  };
  expect([await ask(KEYS.intern), await ask(KEYS.intern)]).toEqual([200, 'quota_exceeded']);
  const saved = [
    'exec',
    '-n',
    SERVERS,
    'ollama',
    '-c',
    'modelpin-gate',
    '--',
    'cat',
    '/var/lib/modelpin/state/daily-use.json',
  ];
  await expect.poll(() => kubectl(...saved)).toContain('key/intern');
  await killGate(`${SERVERS}/ollama`);
  const gate = async () =>
    (await get(SERVERS, 'pod/ollama')).status.initContainerStatuses.find(({ name }) => name === 'modelpin-gate');
  await expect.poll(gate).toMatchObject({ restartCount: 1, ready: true });
  await expect.poll(() => ask(KEYS.sdk)).toBe(200);
  expect(await ask(KEYS.intern)).toBe('quota_exceeded');
});

test("top shows each gate's loaded model and each caller's use", async () => {
  const top = [MAIN, 'top', '-n', SERVERS, '-o=json', `--kubeconfig=${settings.kubeconfig}`];
  const { code, stdout, stderr } = await run(process.execPath, top);
  expect(code, stderr).toBe(0);
  const gates = Object.fromEntries(JSON.parse(stdout).gates.map((gate) => [gate.pod, gate]));
  expect(gates).toMatchObject({
    ollama: { state: 'Ready', loaded: { rows: [{ model: 'tiny:latest', gpuPercent: 0 }] } },
    llama: { state: 'Ready', loaded: { rows: [{ digest: LOCK.digest, gpuPercent: null }] } },
  });
  expect(gates.ollama.today.rows[0]).toMatchObject({ caller: 'key/intern', tokensPerDay: 1 });
  expect(gates.llama.today.rows.map(({ caller }) => caller)).toEqual(expect.arrayContaining(['key/laptop', 'key/sdk']));
});

test('a replica is deleted under load, and no request fails', async () => {
  await using traffic = await startTraffic(`${OUTSIDE}/load`, {
    host: 'nginx',
    token: KEYS.load,
    model: 'llama',
    workers: 6,
    pauseMs: 10,
  });
  await traffic.flows();
  for (const replica of (await kubectl('get', 'pods', ...FRONT, '-o=name')).trim().split('\n')) {
    await kubectl('delete', '-n', SYSTEM, replica);
    await kubectl('rollout', 'status', '-n', SYSTEM, 'deployment/modelpin-front-proxy');
    await traffic.flows();
  }
  expect(await traffic.failures()).toEqual([]);
});
