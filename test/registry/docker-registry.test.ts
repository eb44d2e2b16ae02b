import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { digestOf, parseManifest } from '../../core/registry/manifest.ts';
import { parseRepository } from '../../core/registry/repository.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { callOllama } from '../../scripts/lab/ollama-api.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { folderOf, modelpin } from '../support/manifests.ts';
import { blobOf, clientWith, lockedYaml, manifestOf, readBlob, scripted, signal } from '../support/registry.ts';
import { testUploads } from '../support/upload-cases.ts';
import { LOGIN, startDockerRegistry, startTokenServer } from './lab.ts';

const BYTES = randomBytes(300_000);
const BLOB = blobOf(BYTES);

const ollama = await startOllama();
afterAll(ollama.stop);
const [NEW, OLD] = await Promise.all(
  ['new', 'old'].map(async (tag) => {
    await ollama.create(`tiny:${tag}`, { gguf: tinyGguf(), system: tag });
    return readFileSync(join(ollama.store, 'manifests/registry.ollama.ai/library/tiny', tag), 'utf8');
  }),
);

const push = (client, repository) => client.pushBlob(parseRepository(repository), BLOB, [BYTES], signal);
const unauthorized = (words) => ({ reason: 'Unauthorized', message: expect.stringContaining(words) });

/** With a Docker config of its own, where Docker keeps it. */
function mirror(yaml, to, { args = ['--store', ollama.store], config = '{}', env } = {}) {
  const DOCKER_CONFIG = folderOf({ 'config.json': config });
  return modelpin(['mirror', '-f', '-', '--to', to, ...args], {
    input: yaml,
    env: { DOCKER_CONFIG, XDG_STATE_HOME: folderOf({}), ...env },
  });
}

test('a basic login pushes and pulls, whole and from an offset; a wrong or missing one is told apart', async () => {
  const { url } = await startDockerRegistry({ auth: 'htpasswd' });
  const [repository, client] = [`${url}/team/a`, clientWith({ [url]: LOGIN })];
  await push(client, repository);
  expect(blobOf(await readBlob(client, repository, BLOB))).toEqual(BLOB);
  expect(await readBlob(client, repository, BLOB, 299_990)).toEqual(BYTES.subarray(299_990));
  await expect(readBlob(client, `${url}/team/b`, BLOB)).rejects.toMatchObject({ reason: 'BlobNotFound' });

  const wrong = clientWith({ [url]: { ...LOGIN, password: 'other' } });
  await expect(readBlob(wrong, repository, BLOB)).rejects.toMatchObject(unauthorized('its login is wrong'));
  await expect(readBlob(clientWith({}), repository, BLOB)).rejects.toMatchObject(unauthorized('there is no login'));
});

test('tokens: one for each scope, anonymous for a public repository, and refused beyond their rights', async () => {
  const tokens = await startTokenServer();
  const { url } = await startDockerRegistry({ auth: tokens });
  const [owner, anyone] = [clientWith({ [url]: LOGIN }), clientWith({})];
  for (const path of ['public/a', 'public/a', 'team/a']) await push(owner, `${url}/${path}`);
  expect(tokens.requests).toHaveLength(2);

  expect(blobOf(await readBlob(owner, `${url}/team/a`, BLOB))).toEqual(BLOB);
  expect(blobOf(await readBlob(anyone, `${url}/public/a`, BLOB))).toEqual(BLOB);
  await expect(readBlob(anyone, `${url}/team/a`, BLOB)).rejects.toMatchObject(unauthorized('there is no login'));
  await expect(push(anyone, `${url}/public/a`)).rejects.toMatchObject(unauthorized('there is no login'));
  const wrong = clientWith({ [url]: { ...LOGIN, password: 'other' } });
  await expect(readBlob(wrong, `${url}/team/a`, BLOB)).rejects.toMatchObject(unauthorized('token server'));
});

test('a token that the registry finds expired is replaced', async () => {
  const tokens = await startTokenServer();
  const { url } = await startDockerRegistry({ auth: tokens });
  const [repository, client] = [`${url}/team/a`, clientWith({ [url]: LOGIN })];
  await push(client, repository);
  // The registry allows a minute for clocks that differ.
  tokens.state.lifeS = -56;
  await readBlob(client, repository, BLOB);
  tokens.state.lifeS = 300;
  const before = tokens.requests.length;
  const rests = [];
  await waitFor('a new token', async () => {
    rests.push(await readBlob(client, repository, BLOB, 299_999).catch((error) => error));
    return tokens.requests.length > before;
  });
  expect(rests).toEqual(rests.map(() => BYTES.subarray(299_999)));
});

test('a blob comes from the storage that the registry redirects to, which sees no login', async () => {
  const { url, cdn } = await startDockerRegistry({ auth: 'htpasswd', cdn: true });
  const [repository, client] = [`${url}/team/a`, clientWith({ [url]: LOGIN })];
  await push(client, repository);
  expect(await client.hasBlob(parseRepository(repository), BLOB, signal)).toBe(true);
  expect(await readBlob(client, repository, BLOB, 299_990)).toEqual(BYTES.subarray(299_990));
  expect(cdn.requests.map(({ method, headers }) => [method, headers.range, headers.authorization])).toEqual([
    ['HEAD', undefined, undefined],
    ['GET', 'bytes=299990-299999', undefined],
  ]);
});

test("mirror over TLS and through a proxy, with Docker's own login; it needs the CA, and the right name", async () => {
  const { url, port, caFile } = await startDockerRegistry({ auth: 'htpasswd', tls: true });
  const proxy = await scripted((_, reply) => reply.writeHead(405).end());
  const tunnels = new Set();
  proxy.server.on('connect', (request, socket) => {
    tunnels.add(request.url);
    socket.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
    socket.pipe(connect(port, '127.0.0.1').on('error', () => {})).pipe(socket);
  });
  const yaml = lockedYaml('a', 'tiny:1', [NEW]);
  const config = JSON.stringify({ auths: { [`localhost:${port}`]: LOGIN } });
  const env = { NODE_EXTRA_CA_CERTS: caFile };
  const failed = (words) => ({ code: 1, stderr: expect.stringContaining(words) });

  const helper = JSON.stringify({ auths: { [`localhost:${port}`]: {} }, credsStore: 'desktop' });
  const refusals = await Promise.all([
    mirror(yaml, url, { config }),
    mirror(yaml, `127.0.0.1:${port}`, { config, env }),
    mirror(yaml, url, { config: helper, env }),
    mirror(yaml, url, { config: '{', env }),
  ]);
  const causes = ['certificate is not trusted', 'is not for 127.0.0.1', 'credential helper', 'is not a Docker config'];
  expect(refusals).toMatchObject(causes.map(failed));

  const args = ['--store', ollama.store, '--registry-proxy', proxy.url];
  const proxied = await mirror(yaml, `localhost:${port}/models`, { args, config, env });
  expect(proxied).toMatchObject({ code: 0, stderr: expect.stringContaining('uploaded 5 blobs') });
  expect([...tunnels]).toEqual([`localhost:${port}`]);
  const direct = await mirror(yaml, `localhost:${port}/models`, { config, env });
  expect(direct).toMatchObject({ code: 0, stderr: expect.stringContaining('already there') });
});

test('a mirror of a mirror outlives garbage collection, and Ollama pulls the same digest from it', async () => {
  const first = await startDockerRegistry({ auth: await startTokenServer() });
  const second = await startDockerRegistry({ cdn: true });
  const config = JSON.stringify({ auths: { [first.url]: LOGIN } });
  expect(await mirror(lockedYaml('a', 'tiny:1', [NEW, OLD]), `${first.url}/public`, { config })).toMatchObject({
    code: 0,
  });

  const copy = (text) =>
    mirror(lockedYaml('a', 'tiny:1', [text], [`${first.url}/public/tiny`]), `${second.url}/models`, { args: [] });
  expect(await copy(OLD)).toMatchObject({ code: 0 });
  expect(await copy(NEW)).toMatchObject({ code: 0, stderr: expect.stringContaining('uploaded 2 blobs') });
  expect(await second.collectGarbage()).toMatchObject({ code: 0 });
  const before = second.log().length;
  expect(await copy(NEW)).toMatchObject({ code: 0, stderr: expect.stringContaining('already there') });
  expect(second.log().slice(before)).not.toMatch(/"(POST|PUT|PATCH) /);

  const empty = await startOllama();
  onTestFinished(empty.stop);
  for (const [tag, text] of Object.entries({ 1: NEW, [`digest-${digestOf(OLD)}`]: OLD })) {
    const model = `127.0.0.1:${second.port}/models/tiny:${tag}`;
    await callOllama(empty.url, '/api/pull', { model, insecure: true, stream: false });
    expect(await empty.digest(model)).toBe(parseManifest(text).digest);
  }
});

test('Ollama cannot pull from a registry that serves blobs itself, though modelpin can', async () => {
  const { url, port } = await startDockerRegistry();
  expect(await mirror(lockedYaml('a', 'tiny:1', [NEW]), `${url}/models`)).toMatchObject({ code: 0 });
  const empty = await startOllama();
  onTestFinished(empty.stop);
  const pull = { model: `127.0.0.1:${port}/models/tiny:1`, insecure: true, stream: false };
  await expect(callOllama(empty.url, '/api/pull', pull)).rejects.toThrow('no Location header');
  for (const blob of parseManifest(NEW).blobs) {
    expect(blobOf(await readBlob(clientWith({}), `${url}/models/tiny`, blob)).digest).toBe(blob.digest);
  }
});

testUploads(startDockerRegistry);

test('mirror sends a large blob in chunks with a token, and its check of the manifest leaves nothing behind', async () => {
  const { url, root, log } = await startDockerRegistry({ auth: await startTokenServer() });
  const blobs = [Buffer.from('{}'), randomBytes(20_000_000)];
  const store = folderOf(Object.fromEntries(blobs.map((bytes) => [`blobs/sha256-${blobOf(bytes).digest}`, bytes])));
  const text = manifestOf(...blobs.map(blobOf));
  const config = JSON.stringify({ auths: { [url]: LOGIN } });
  const result = await mirror(lockedYaml('a', 'big', [text]), `${url}/team`, { args: ['--store', store], config });
  expect(result, result.stderr).toMatchObject({ code: 0 });
  expect(log()).toMatch(/"PATCH /);
  const revisions = join(root, 'docker/registry/v2/repositories/team/big/_manifests/revisions/sha256');
  expect(readdirSync(revisions)).toEqual([digestOf(text)]);
});
