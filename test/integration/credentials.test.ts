// A real Ollama behind a real nginx, which has a private CA and wants a credential.
import { readFileSync, rmSync } from 'node:fs';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { compileFiles } from '../../cli/manifests/table.ts';
import { Connection } from '../../core/upstream/connection.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { probeBackend } from '../../operator/probes/probe.ts';
import { replicaStatus } from '../../operator/status/health.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startServer } from '../../scripts/lab/server.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { certify, guardedConfig } from '../support/guarded-nginx.ts';
import { modelpin } from '../support/manifests.ts';
import { backend, compile, pin, service } from '../support/operator-fixtures.ts';
import { loggedRequest } from '../support/request-log.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { scratch, startServe } from '../support/serve.ts';
import { startProxy } from '../support/sidecar.ts';

const [OLD, NEW, WRONG] = ['Zq81xKd0/PwTb47vYh', 'Jm52rUc9LsNe06gXo', 'Vt73aHy4QiBf18kWz'];
const LOGIN = 'ada:pä ss:Rw29dGn5';
const NAME = 'gpu.ai.svc';
const SOURCE = 'key ai.gpu of Secret modelpin-credentials';
const auth = { type: 'Bearer' };
const short = { options: { num_predict: 2 } };
const holding = (text) => (key) => (key === 'ai.gpu' && text ? { text } : undefined);
const yaml = (...resources) => resources.map((each) => JSON.stringify(each)).join('\n---\n');

let ollama;
let model;
beforeAll(async () => {
  ollama = await startOllama();
  await ollama.create('tiny', { gguf: tinyGguf() });
  model = {
    digest: await ollama.digest('tiny'),
    context: { tokens: 512, templateReserve: 64, defaultOutputTokens: 2 },
  };
});
afterAll(() => ollama?.stop());

async function startNginx() {
  const [port, { ca, cert, key }, { path, write }] = [await freePort(), await certify(NAME), scratch()];
  write('tls.crt', cert);
  write('tls.key', key);
  const accepted = [`Bearer ${OLD}`, `Bearer ${NEW}`, `Basic ${Buffer.from(LOGIN).toString('base64')}`];
  const log = write('log', '');
  const place = { listen: `127.0.0.1:${port}`, folder: path, scratch: path, log, root: process.getuid() === 0 };
  const config = write('nginx.conf', guardedConfig({ ...place, upstream: ollama.url, accepted }));
  const nginx = await startServer(toolPath('nginx'), ['-e', 'stderr', '-c', config], {
    isReady: () => fetch(`http://127.0.0.1:${port}`),
  });
  onTestFinished(nginx.stop);
  const spec = { url: `https://127.0.0.1:${port}`, auth, tls: { caBundle: ca, serverName: NAME } };
  return { port, ca, spec, calls: () => readFileSync(log, 'utf8') };
}

test('pin prints what serve then uses, and a token is rotated and withdrawn with no restart', async () => {
  const { ca, spec, calls } = await startNginx();
  const [files, secrets] = [scratch(), scratch()];
  const dir = `--credentials-dir=${secrets.path}`;
  const args = ['pin', 'tiny', `--url=${spec.url}`, '-n', 'ai', '--backend-name=gpu', `--tls-server-name=${NAME}`];
  const trusting = [...args, `--ca-file=${files.write('ca.pem', ca)}`];
  expect((await modelpin(args)).stderr).toContain('certificate is not trusted');
  expect((await modelpin(trusting)).stderr).toContain('give --auth');
  const file = secrets.write('ai.gpu', `${OLD}\n`);
  const pinned = await modelpin([...trusting, '--auth=Bearer', dir]);
  expect(pinned.code, pinned.stderr).toBe(0);

  const serve = await startServe(['-f', files.write('pins.yaml', pinned.stdout), dir, '--log-level=debug']);
  expect((await serve.generate(short)).status).toBe(200);
  secrets.write('ai.gpu', NEW);
  await serve.logged('credentials loaded');
  expect((await serve.generate(short)).status).toBe(200);
  expect(calls().trim().split('\n').at(-1)).toBe(`200 ${NAME} ${NAME} Bearer ${NEW}`);
  rmSync(file);
  await expect.poll(async () => (await serve.generate(short)).code, { timeout: 5000 }).toBe('credential_missing');
  for (const token of [OLD, NEW]) expect(pinned.stdout + pinned.stderr + serve.output()).not.toContain(token);
});

test.each(['Ollama', 'OpenAI'])('%s: each fault has its own reason, in errors and in status', async (protocol) => {
  const { spec } = await startNginx();
  const otherCa = { tls: { ...spec.tls, caBundle: (await certify(NAME)).ca } };
  const otherName = { tls: { ...spec.tls, serverName: 'other.lan' } };
  const unverified = { ...model, backends: [{ name: 'gpu', unverified: true }] };
  for (const [secret, change, code, reason, words] of [
    [OLD, {}, undefined, 'Reachable', ''],
    [LOGIN, { auth: { type: 'Basic' } }, undefined, 'Reachable', ''],
    [undefined, {}, 'credential_missing', 'NotProbed', SOURCE],
    [`${WRONG}\r\nX: y`, {}, 'credential_missing', 'NotProbed', 'must be a token alone'],
    [WRONG, {}, 'credential_refused', 'CredentialRefused', SOURCE],
    [OLD, otherCa, 'certificate_untrusted', 'CertificateUntrusted', 'tls.caBundle'],
    [OLD, otherName, 'certificate_untrusted', 'CertificateUntrusted', 'is not for other.lan'],
  ]) {
    const [gpu, credentials] = [{ ...spec, protocol, ...change }, holding(secret)];
    const proxy = await startProxy({ backends: { gpu }, model: unverified }, { credentials });
    const answer = await proxy.chat(short);
    const plan = { id: 'ai/gpu', backend: gpu, replicas: [{ name: 'a', url: gpu.url }], pins: [], known: new Map() };
    const { results } = await probeBackend(plan, { dial: createDialer(), credentials, signal: AbortSignal.any([]) });
    const status = replicaStatus(results[0], gpu);

    expect([answer.status, answer.code, status.reason], answer.text).toEqual([code ? 503 : 200, code, reason]);
    for (const text of [answer.text, status.message]) expect(text).toContain(words);
    await loggedRequest(proxy, answer);
    expect(JSON.stringify([answer, status, proxy.logs])).not.toContain(WRONG);
  }
});

test('a new CA takes effect with the table, also on open connections', async () => {
  const { ca, spec } = await startNginx();
  const other = (await certify(NAME)).ca;
  const trusting = (caBundle) => ({ backends: { gpu: { ...spec, tls: { ...spec.tls, caBundle } } }, model });
  const proxy = await startProxy(trusting(ca), { credentials: holding(OLD) });
  expect((await proxy.generate(short)).status).toBe(200);
  proxy.load(trusting(other));
  expect((await proxy.generate(short)).code).toBe('certificate_untrusted');
  proxy.load(trusting(other + ca));
  expect((await proxy.generate(short)).status).toBe(200);
});

test("a headless Service's pods are dialled by address, and checked by its name", async () => {
  const { port, ca } = await startNginx();
  const [{ targets }] = compile(
    service('ai/gpu', { clusterIP: 'None', ports: [{ port }] }),
    backend('ai/gpu', { service: { name: 'gpu', port }, tls: {} }),
    pin('ai/tiny'),
  );
  const { address, tls } = targets[0].value.backend;
  expect([address, tls]).toEqual([
    { kind: 'headless', url: `https://${NAME}.cluster.local.:${port}` },
    { serverName: NAME },
  ]);
  const options = { credentials: holding(OLD), dns: { addresses: async () => ['127.0.0.1'] } };
  const proxy = await startProxy({ backends: { gpu: { address, auth, tls: { caBundle: ca } } }, model }, options);
  expect((await proxy.generate(short)).status).toBe(200);
});

test('a like-named backend gets no credential of another', async () => {
  const server = await startScripted();
  const [files, secrets] = [scratch(), scratch()];
  secrets.write('ai.gpu', OLD);
  secrets.write('ai.big.gpu', OLD);
  const spec = { url: server.url, auth };
  const names = ['gpu', 'ai.gpu'];
  const pins = yaml(
    ...names.map((name) => backend(`b/${name}`, spec)),
    pin('b/tiny', { backends: names.map((name) => ({ name })) }),
  );
  const serve = await startServe(['-f', files.write('b.yaml', pins), `--credentials-dir=${secrets.path}`]);
  expect(await serve.generate()).toMatchObject({
    code: 'credential_missing',
    text: expect.stringContaining('b.ai.gpu'),
  });
  expect(server.requests).toEqual([]);

  const homeless = (resource) => ({ ...resource, metadata: { name: resource.metadata.name } });
  const beside = files.write('c.yaml', yaml(homeless(backend('_/gpu', spec)), pin('ai/tiny')));
  await expect(compileFiles([beside])).rejects.toThrow('needs metadata.namespace');
  const alone = files.write('d.yaml', yaml(...[backend('_/gpu', spec), pin('_/tiny')].map(homeless)));
  expect(JSON.parse(await compileFiles([alone], { namespace: 'ai.big' })).backends).toEqual({});
});

const echo = ({ authorization }) => `saw ${authorization.replace('/', '\\/')}`;
test.each([
  ['an error', { answer: ({ fail, headers }) => fail(400, echo(headers)) }],
  ['an error that is cut', { answer: ({ fail, headers }) => fail(500, 'x'.repeat(478) + echo(headers)) }],
  ['a stream', { answer: ({ end, headers }) => end({ error: echo(headers) }) }],
  ['its version', { version: NEW }],
])('a credential that a server echoes in %s goes no further', async (_where, script) => {
  const { url } = await startScripted(script);
  const secret = script.version ?? OLD;
  const proxy = await startProxy({ backends: { gpu: { url, auth } } }, { credentials: holding(secret) });
  const answer = await proxy.generate();
  expect(answer.text).toContain(script.version ? 'did not answer as Ollama does' : 'saw Bearer [redacted]');
  await loggedRequest(proxy, answer);
  expect(JSON.stringify([answer, proxy.logs])).not.toMatch(new RegExp(`${secret.slice(0, 6)}|${secret.slice(-6)}`));
});

test('a connection sends extra headers, and shows those of the reply', async () => {
  const routes = { '/x': ({ response, headers }) => response.setHeader('X-Seen', headers['x-sent']).end() };
  const connection = new Connection(createDialer(), { url: (await startScripted({ routes })).url });
  onTestFinished(() => connection.close());
  const { headers } = await connection.send({ method: 'GET', path: '/x', headers: { 'x-sent': 'a' } });
  expect(headers['x-seen']).toBe('a');
});
