// How a built checkout's sidecar and gate answer a release's requests, from that release's recorded tables.
import { once } from 'node:events';
import { get } from 'node:https';
import { join } from 'node:path';
import { createServer } from 'node:tls';
import { onTestFinished } from 'vitest';
import { freePort } from '../../../scripts/lab/ports.ts';
import { startProcess } from '../../../scripts/lab/process.ts';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { certify } from '../guarded-nginx.ts';
import { startRelay } from '../http-server.ts';
import { folderOf } from '../manifests.ts';
import { done, startScripted } from '../scripted-ollama.ts';
import { scratch } from '../serve.ts';
import { clientOf, DIGEST, OTHER_DIGEST } from '../sidecar.ts';
import { signer } from '../tokens.ts';
import { program } from './commands.ts';
import { describeAnswer, describeMetrics, distinct, leaves } from './facts.ts';

/** A sidecar's token, and a gate's key `laptop`. */
const TOKEN = 'token-of-the-release';
export const WITH_KEY = { headers: { authorization: `Bearer ${TOKEN}` } };
const DURATIONS = { total_duration: 4e6, load_duration: 1e6, prompt_eval_duration: 1e6, eval_duration: 2e6 };
const PROXY_FLAGS = [
  '--max-body-bytes=64Ki',
  '--max-answer-bytes=64Ki',
  '--allow-host=chat.lan',
  '--allow-origin=https://chat.lan',
];
const certificate = await certify('gpu.lan');
const cluster = await signer('test');

/** Each request to a sidecar that serves the recorded table, and then its metrics. */
export async function sidecarTraffic(root, release) {
  const ollama = await startBackend();
  const sidecar = await startSidecar(root, release, ollama);
  const http = await replay(sidecar, release.requests, { ollama });
  for (const path of ['/livez', '/readyz']) http[`admin GET ${path}`] = describeAnswer(await sidecar.admin.call(path));
  const metrics = await metricsOf(sidecar);

  const empty = await start(root, 'serve', [`--table=${join(scratch().path, 'absent.json')}`]);
  http['POST /api/generate (no table)'] = describeAnswer(await empty.generate());
  http['admin GET /readyz (no table)'] = describeAnswer(await empty.admin.call('/readyz'));
  return { http, metrics };
}

/** The same for two gates with no store, and for a sidecar's call to one of them. */
export async function gateTraffic(root, release) {
  const ollama = await startBackend();
  const open = await startGate(root, release.recorded('gates/gpu'), ollama);
  const strict = await startGate(root, release.recorded('gates/gated'), ollama, { command: 'gate container' });
  const { gpu, gated } = release.gateRequests;
  const http = {
    ...(await replay(open, [...gpu, ...release.before.requests], { ollama, prefix: 'gpu ' })),
    ...(await replay(strict, gated, { ollama, prefix: 'gated ' })),
    ...(await hop(root, release, ollama, strict)),
  };
  for (const path of ['/livez', '/readyz', '/readyz/server']) {
    http[`admin GET ${path}`] = describeAnswer(await strict.admin.call(path));
  }
  const [secure] = await once(
    get(strict.url.replace('http:', 'https:'), { ca: certificate.ca, servername: 'gpu.lan', agent: false }),
    'response',
  );
  http['GET / (TLS)'] = [`status ${secure.resume().statusCode}`];

  for (const command of ['gate', 'gate container']) {
    const empty = await start(root, command, [
      `--table=${join(scratch().path, 'absent.json')}`,
      `--upstream=${ollama.url}`,
    ]);
    http[`${command} POST /api/generate (no table)`] = describeAnswer(await empty.generate());
    http[`${command} admin GET /readyz (no table)`] = describeAnswer(await empty.admin.call('/readyz'));
    // Only a listener on every address has this one too.
    const reached = await clientOf(empty.url.replace('127.0.0.1', '127.0.0.2'))
      .call('/')
      .catch(() => undefined);
    http[`${command} with no --listen`] = [reached ? 'listens on every address' : 'listens on loopback'];
  }
  return { http, metrics: await metricsOf(strict) };
}

/** What a sidecar says to a gate is what a gate of that release needs to hear. */
async function hop(root, release, ollama, gate) {
  const calls = [];
  const relay = await startRelay(gate, ({ url, headers }) => calls.push({ url, headers }));
  const token = scratch().write('token', await gate.credentialOf('ai'));
  const sidecar = await startSidecar(root, release, { ...ollama, url: relay.url }, [`--gate-token-file=${token}`]);
  const answer = await sidecar.generate({ model: 'guarded' }, WITH_KEY);
  const { headers } = calls.findLast(({ url }) => url === '/api/generate');
  return { 'through a sidecar': [...describeAnswer(answer), ...leaves(JSON.parse(headers['modelpin-pin']), 'terms')] };
}

/** By route and case, the facts of each answer. */
export async function replay(proxy, requests, { ollama, prefix = '', weights }) {
  const http = {};
  let batch;
  for (const { route, case: name, as, headers, body, promptBytes, whileFull, forwarded, mentions = [] } of requests) {
    const [method, path] = route.split(' ');
    const asked = ollama?.prompts().length;
    const holder = whileFull && proxy.generate({ prompt: 'hang' }, WITH_KEY);
    if (holder) await waitFor('the slot to be taken', () => ollama.prompts().length > asked);
    const credential = as ? await proxy.credentialOf(as) : TOKEN;
    const authorization = credential && `Bearer ${credential}`;
    const given = Object.entries({ authorization, 'content-type': 'application/json', ...headers });
    const answer = await proxy.call(
      path.replace('ID', batch).replace('WEIGHTS', weights),
      promptBytes ? { ...body, prompt: 'x'.repeat(promptBytes) } : body,
      { method, headers: Object.fromEntries(given.filter(([, value]) => value)) },
    );
    if (holder) ollama.resume();
    await holder;
    batch = answer.body?.batch_id ?? batch;
    const trace = headers?.traceparent && ollama.prompts().at(-1).headers.traceparent?.split('-')[1];
    http[prefix + (name ? `${route} (${name})` : route)] = [
      ...describeAnswer(answer),
      ...(trace ? [`backend trace ${trace}`] : []),
      ...mentions.flatMap((word) => (answer.text.includes(word) ? `mentions ${word}` : [])),
      ...(forwarded ? describePrompt(ollama.prompts()[asked]) : []),
    ];
  }
  return http;
}

function describePrompt({ headers = {}, body: { model, options = {} } = {} } = {}) {
  return distinct(leaves({ model, options, authorization: headers.authorization ?? 'none' }, 'backend'));
}

export const metricsOf = async ({ admin }) => describeMetrics((await admin.call('/metrics')).text);

/** A table's text, with every server in it replaced by one of the test's. */
function redirected(table, { url, secureUrl, repository }) {
  return JSON.stringify(table, (key, value) => {
    if (key === 'repositories') return repository ? [repository] : [];
    if (key === 'caBundle') return certificate.ca;
    if (key === 'jwks') return { keys: [...value.keys, cluster.jwk] };
    if (key !== 'address') return value;
    if (value.kind === 'socket') return { ...value, path: join(scratch().path, 'none.sock') };
    if (!value.url) throw new Error(`cannot redirect an address of kind ${value.kind}`);
    return { ...value, url: value.url.startsWith('https:') ? secureUrl : url };
  });
}

function startSidecar(root, release, ollama, flags = []) {
  const folder = scratch();
  return start(root, 'serve', [
    `--table=${folder.write('table.json', redirected(release.recorded('table'), ollama))}`,
    `--token-file=${folder.write('token', TOKEN)}`,
    `--credentials-dir=${folderOf({ 'ai.private': 'token-of-the-backend', 'ai.basic': 'user:password' })}`,
    ...PROXY_FLAGS,
    ...flags,
  ]);
}

/** A gate on a recorded table. Its peers are `ollama` itself, which has no blobs to give. */
export async function startGate(root, table, ollama, { command = 'gate', repository, flags = [] } = {}) {
  const folder = scratch();
  const load = (next) => folder.write('table.json', redirected(next, { url: ollama.url, repository }));
  const credentialOf = (caller) => {
    if (caller === 'nobody') return undefined;
    return caller === 'wrong key' ? 'no-such-key' : cluster.sign(caller, { iss: table.gate.issuer });
  };
  const gate = await start(root, command, [
    `--table=${load(table)}`,
    `--upstream=${ollama.url}`,
    '--listen=127.0.0.1',
    '--parallel=1',
    `--keys-dir=${folderOf({ laptop: TOKEN })}`,
    `--tls-cert=${folder.write('tls.crt', certificate.cert)}`,
    `--tls-key=${folder.write('tls.key', certificate.key)}`,
    `--registry-auth=${folder.write('config.json', '{"auths":{}}')}`,
    `--credentials-dir=${folderOf({})}`,
    `--gate-token-file=${folder.write('token', await credentialOf('ai'))}`,
    ...PROXY_FLAGS,
    ...flags,
  ]);
  return { ...gate, load, credentialOf };
}

async function start(root, command, args) {
  const ports = [await freePort(), await freePort()];
  const where = [`--port=${ports[0]}`, `--admin-port=${ports[1]}`, '--admin-listen=127.0.0.1'];
  const child = startProcess(process.execPath, [...program(root, command), ...where, ...args]);
  onTestFinished(child.stop);
  const [proxy, admin] = ports.map((port) => clientOf(`http://127.0.0.1:${port}`));
  await waitFor(`${command} to listen`, () => Promise.all([admin.call('/livez'), proxy.call('/')])).catch((cause) => {
    throw new Error(child.output(), { cause });
  });
  return { ...proxy, admin, stop: child.stop };
}

/** A scripted Ollama, which `secureUrl` reaches over TLS. */
export async function startBackend() {
  const listed = (name, digest) => ({ name, digest, modified_at: '2026-01-01T00:00:00Z' });
  const ollama = await startScripted({
    listing: [listed('tiny:latest', DIGEST), listed('tiny:q8', OTHER_DIGEST), listed('other:latest', 'd'.repeat(64))],
    card: { capabilities: ['completion', 'embedding', 'tools'], model_info: {} },
    routes: {
      '/api/embed': ({ end }) => end({ embeddings: [[0.6, 0.8]], prompt_eval_count: 1 }),
      '/api/embeddings': ({ end }) => end({ embedding: [3, 4] }),
      '/api/copy': ({ end }) => end(),
      '/v1/models?autoload=false': ({ end }) => end({ data: [] }),
    },
    answer({ body, socket, end, fail }) {
      const calls = body.tools && { tool_calls: [{ function: { name: body.tools[0].function.name, arguments: {} } }] };
      const content = body.prompt === 'flood' ? 'x'.repeat(100_000) : 'ok';
      const output = body.messages ? { message: { role: 'assistant', content, ...calls } } : { response: content };
      const finish = () =>
        end(
          done({ model: body.model, ...output, ...DURATIONS, done_reason: body.prompt === 'cut' ? 'length' : 'stop' }),
        );
      if (body.prompt === 'hang') ollama.resume = finish;
      else if (body.prompt === 'fail') fail(500, 'the runner stopped');
      else if (body.prompt === 'deny') fail(401, 'unauthorized');
      else if (body.prompt === 'crash') socket.destroy();
      else finish();
    },
  });
  const { cert, key } = certificate;
  const secure = createServer({ cert, key }, (socket) => ollama.server.emit('connection', socket));
  await once(secure.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void secure.close());
  return Object.assign(ollama, { secureUrl: `https://127.0.0.1:${secure.address().port}` });
}
