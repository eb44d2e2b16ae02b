import { execFile } from 'node:child_process';
import { hash, randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { createDialer } from '../../core/upstream/dialer.ts';
import { ORIGINS, versionName } from '../../delivery/ollama/names.ts';
import { probeBackend } from '../../operator/probes/probe.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { EXACT_VERSIONS, isAtLeast, startOllama } from '../../scripts/lab/ollama.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { loggedRequest, loggedRequests } from '../support/request-log.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { scratch } from '../support/serve.ts';
import { clientOf, DIGEST, startProxy } from '../support/sidecar.ts';
import { bearer } from '../support/tokens.ts';

const PASS = { unpinned: 'Pass' };
const DELETE = { method: 'DELETE' };
const messages = [{ role: 'user', content: 'hello' }];
const rowsOf = async (client, path = '/api/tags') => (await client.call(path)).body.models;
const namesOf = async (client, path) => (await rowsOf(client, path)).map(({ name }) => name).sort();
const endedAs = (gate, wanted) => loggedRequests(gate, 1, ({ outcome }) => outcome === wanted);

describe.each(EXACT_VERSIONS)("a gate's routes on Ollama %s", (version) => {
  let ollama;
  let direct;
  let digest;
  beforeAll(async () => {
    ollama = await startOllama({ version });
    direct = clientOf(ollama.url);
    digest = await ollama.create('tiny', { gguf: tinyGguf({ contextLength: 8192 }) });
    await ollama.create('other', { gguf: tinyGguf({ seed: 7 }), parameters: { num_predict: 4, temperature: 0 } });
    // The remote host is this very server, and is never called.
    await direct.call('/api/create', { model: 'far', from: 'other', remote_host: ollama.url, stream: false });
  });
  afterAll(() => ollama?.stop());

  const start = (gate, model) =>
    startGateOn(ollama.url, {
      gate,
      model: { model: 'chat', aliases: ['gpt-4o'], digest, backends: [{ name: 'gpu', model: 'tiny' }], ...model },
    });

  test('lists real rows under every name of a pin, and other local models only under Pass', async () => {
    const [gate, open] = [await start({}), await start(PASS)];
    const { modified_at, size } = (await rowsOf(direct)).find(({ name }) => name === 'tiny:latest');
    const pinned = ['chat:latest', 'gpt-4o:latest', 'tiny:latest'];
    await waitFor('the card', async () => (await rowsOf(gate))[0].trained_tokens);
    expect(await rowsOf(gate)).toMatchObject(
      pinned.map((name) => ({
        name,
        digest,
        modified_at,
        size,
        trained_tokens: 8192,
        details: { context_length: 4096 },
      })),
    );
    expect(await namesOf(direct)).toContain('far:latest');
    expect(await namesOf(open)).toEqual([...pinned, 'other:latest'].sort());
    expect((await open.call('/v1/models')).body.data.map(({ id }) => id)).toEqual([...pinned, 'other:latest']);
    expect((await open.call('/v1/models/other')).body).toMatchObject({ id: 'other', owned_by: 'library' });
    expect((await gate.call('/v1/models/other')).status).toBe(404);
    expect((await gate.call('/api/version')).body).toEqual({ version });

    await open.generate({ model: 'other' });
    expect(await namesOf(open, '/api/ps')).toContain('other:latest');
    expect(await namesOf(gate, '/api/ps')).not.toContain('other:latest');

    const drifted = await start({}, { digest: DIGEST });
    expect((await rowsOf(drifted)).map((row) => row.digest)).toEqual([digest, digest, digest]);
    expect((await drifted.call('/api/pull', { model: 'chat' })).code).toBe('pin_mismatch');
  });

  test('a sidecar behind it follows its own window', async () => {
    const gate = await start({}, { context: { tokens: 1024 } });
    await waitFor('the card', async () => (await rowsOf(gate))[0].trained_tokens);
    const proxy = await startProxy({ backends: { gpu: { url: gate.url } }, model: { digest } });
    expect(await rowsOf(proxy)).toMatchObject([{ digest, details: { context_length: 4096 } }]);
  });

  test("the operator's probe learns the trained length from a closed gate's list, whatever the window", async () => {
    const resources = { gate: { callers: 'Authenticated' }, model: { digest, context: { tokens: 1024 } } };
    const gate = await startGateOn(ollama.url, resources, { keys: { probe: 'sesame' } });
    const listed = async () => (await gate.call('/api/tags', undefined, bearer('sesame'))).body.models[0];
    await waitFor('the card', async () => (await listed()).trained_tokens);
    const plan = {
      id: 'ai/gpu',
      backend: { protocol: 'Ollama', auth: { type: 'Bearer' } },
      replicas: [{ name: 'gpu', url: gate.url }],
      pins: [{ model: 'tiny', digests: [digest] }],
      known: new Map([[digest, 1024]]),
    };
    const credentials = () => ({ text: 'sesame' });
    const probe = await probeBackend(plan, { dial: createDialer(), credentials, signal: new AbortController().signal });
    expect(probe.trainedTokens.get(digest)).toBe(8192);
  });

  test('lists no name of a pin whose weights are corrupt', async () => {
    const copy = await startOllama({ version, copyOf: ollama });
    onTestFinished(copy.stop);
    const gate = await startGateOn(copy.url, { model: { digest, aliases: ['chat'] } }, { store: copy.store });
    expect(await namesOf(gate)).toEqual(['chat:latest', 'tiny:latest']);
    const blob = `sha256-${hash('sha256', tinyGguf({ contextLength: 8192 }))}`;
    writeFileSync(join(copy.store, 'blobs', blob), tinyGguf({ seed: 7 }));
    await waitFor('an empty list', async () => (await rowsOf(gate)).length === 0);
    expect((await gate.call('/v1/models')).body.data).toEqual([]);
  });

  test('under Refuse, manages nothing', async () => {
    const gate = await start({});
    const answers = [
      await gate.call('/api/create', { model: 'new', from: 'other' }),
      await gate.call('/api/copy', { source: 'other', destination: 'new' }),
      await gate.call('/api/delete', { model: 'other' }, DELETE),
      await gate.call('/api/push', { model: 'other' }),
      await gate.call(`/api/blobs/sha256:${DIGEST}`, 'bytes'),
      await gate.call('/api/pull', { model: 'other' }),
      await gate.generate({ model: 'other' }),
      await gate.call('/api/pull', { model: 'tiny' }),
    ];
    expect(answers.map(({ status }) => status)).toEqual([403, 403, 403, 403, 403, 403, 404, 200]);
  });

  test('under Pass, answers for another model in each API, and counts its tokens', async () => {
    const gate = await start(PASS);
    const calls = [
      ['/api/generate', { prompt: 'hello' }],
      ['/api/chat', { messages }],
      ['/v1/chat/completions', { messages, stream_options: { include_usage: true } }],
      ['/v1/completions', { prompt: 'hello', stream_options: { include_usage: true } }],
      ['/v1/responses', { input: 'hello' }],
      ...(isAtLeast(version, '0.14.0') ? [['/v1/messages', { messages, max_tokens: 4 }]] : []),
    ];
    const bare = (await direct.generate({ model: 'other' })).body;
    expect((await gate.generate({ model: 'other' })).body.response).toBe(bare.response);
    for (const [path, body] of calls) {
      for (const stream of [true, false]) {
        const { status, headers } = await gate.call(path, { model: 'other', stream, ...body });
        expect([path, status, headers['modelpin-digest']]).toEqual([path, 200, undefined]);
        expect(await loggedRequest(gate, { headers })).toMatchObject({
          route: `POST ${path}`,
          unpinned: true,
          promptTokens: bare.prompt_eval_count,
          outputTokens: bare.eval_count,
        });
      }
    }
    const pinned = await gate.generate({ model: 'library/TINY', options: { num_predict: 1 } });
    expect([pinned.headers['modelpin-digest'], (await loggedRequest(gate, pinned)).unpinned]).toEqual([
      digest,
      undefined,
    ]);
  });

  test('no spelling gets round Pass', async () => {
    const gate = await start(PASS);
    const before = await rowsOf(direct);
    const names = [
      ...['tiny', 'TINY:Latest', 'library/tiny', 'https://registry.ollama.ai/library/tiny', 'chat', 'GPT-4o'],
      ...['x+y://registry.ollama.ai/library/tiny', ' tiny ', 'tiny\u0085', 'tiny:local', 'tiny: local', 'tiny:'],
      ...[`tiny@sha256:${digest}`, '/tiny', 'x/../tiny', 'tiny:cloud', 'other:b-CLOUD '],
      ...['ollama.com/library/tiny', `sha256-${digest}`, `sha256:${digest}`, digest.slice(0, 12).toUpperCase()],
      ...[`ollama.com/library/${digest}:latest`, `ggml:${digest}`, `llama.cpp:sha256:${digest.slice(0, 20)}`],
      ...ORIGINS.map((origin) => versionName('tiny', digest, origin)),
    ].map((name) => JSON.stringify(name));
    const bodies = (key, name, rest = '') => [
      `{${rest}"${key}":${name}}`,
      `{${rest}"${key.toUpperCase()}":${name}}`,
      `{${rest}"${key.replace('s', 'ſ')}":${name}}`,
      `{${rest}"${key}":"other","${key}":${name}}`,
      `{${rest}"${key}":"other","${key.toUpperCase()}":${name}}`,
      `{${rest}"${key}":${name},"${key}":null}`,
      `{${rest}"${key}":${name}}{"${key}":"other"}`,
    ];
    for (const name of names) {
      const changes = [
        ['/api/delete', [...bodies('model', name), ...bodies('name', name)], DELETE],
        ['/api/copy', bodies('destination', name, '"source":"other",')],
        ['/api/copy', bodies('source', name, '"destination":"new",')],
        ['/api/create', [...bodies('model', name, '"from":"other",'), ...bodies('name', name, '"from":"other",')]],
        ['/api/create', bodies('from', name, '"model":"new","stream":false,')],
        ['/api/create', bodies('list', `["other",${name}]`, '"model":"new","stream":false,')],
        ['/api/push', [`{"model":${name}}`]],
      ];
      for (const [path, texts, options] of changes) {
        for (const text of texts) expect([400, 403], text).toContain((await gate.call(path, text, options)).status);
      }
      for (const text of bodies('model', name, '"prompt":"hi","stream":false,"options":{"num_predict":1},')) {
        const { status, headers } = await gate.call('/api/generate', text);
        if (status === 200) expect(headers['modelpin-digest'], text).toBe(digest);
        else expect([400, 403, 404], text).toContain(status);
      }
    }
    for (const path of ['/api/delete/', '/api//delete', '/api/%64elete', '/api%2Fdelete', '/api/blobs/..%2Fdelete']) {
      expect([403, 404], path).toContain((await gate.call(path, { model: 'tiny' }, DELETE)).status);
    }
    const others = [
      await gate.call('/api/blobs/..%2Fcopy', { source: 'other', destination: 'tiny' }),
      await gate.call('/v1/responses', { model: 'other' }, { headers: { 'content-encoding': 'zstd' } }),
      await gate.chat({ model: 'FAR' }),
      await gate.call('/api/show', { name: 'far' }),
      await gate.call('/api/copy', { source: 'far', destination: 'new' }),
      await gate.call('/api/experimental/web_search', { query: 'a' }),
      await gate.call('/api/me', {}),
      await gate.call('/api/show', { model: `sha256-${digest}` }),
      await gate.call(`/v1/models/${digest}`),
    ];
    expect(others.map(({ status }) => status)).toEqual([400, 400, 403, 403, 403, 403, 404, 403, 403]);
    expect(await rowsOf(direct)).toEqual(expect.arrayContaining(before));
    expect(await rowsOf(direct)).toHaveLength(before.length);
  });

  test('the ollama CLI lists, runs, copies, creates and removes under Pass', async () => {
    const gate = await start(PASS);
    const home = scratch().path;
    const cli = async (...args) => {
      const running = promisify(execFile)(ollama.binary, args, {
        cwd: home,
        env: { HOME: home, OLLAMA_HOST: gate.url },
      });
      running.child.stdin.end();
      return (await running).stdout;
    };
    writeFileSync(join(home, 'new.gguf'), tinyGguf({ seed: 9 }));
    writeFileSync(join(home, 'Modelfile'), 'FROM ./new.gguf\nPARAMETER num_predict 4\nPARAMETER num_thread 1\n');
    await cli('create', 'made');
    await cli('cp', 'made', 'copied');
    await cli('run', 'copied', 'hello');
    const generated = await loggedRequests(gate, 1, ({ route }) => route === 'POST /api/generate');
    expect(generated.at(-1)).toMatchObject({ unpinned: true, outcome: 'ok' });
    expect(await cli('list')).toMatch(new RegExp(`chat:latest +${digest.slice(0, 12)}.*copied:latest`, 's'));
    await cli('rm', 'made', 'copied');
    for (const args of [
      ['rm', 'tiny'],
      ['cp', 'other', 'Tiny'],
      ['create', 'chat'],
    ]) {
      await expect(cli(...args)).rejects.toThrow('is pinned');
    }
    expect(await namesOf(direct)).toEqual(['far:latest', 'other:latest', 'tiny:latest']);
  });

  test('takes a blob larger than any body, and frees an upload whose client leaves', async () => {
    const gate = await startGateOn(ollama.url, { gate: PASS, model: { digest } }, { limits: { bodyBytes: 1024 } });
    const blob = randomBytes(8 * 1024 * 1024);
    const path = `/api/blobs/sha256:${hash('sha256', blob)}`;
    const half = request(gate.url + path, { method: 'POST' }).on('error', () => {});
    half.write(blob.subarray(0, blob.length / 2), () => half.destroy());
    await endedAs(gate, 'client_gone');
    expect((await gate.call(path, undefined, { method: 'HEAD' })).status).toBe(404);
    expect((await gate.call(path, blob)).status).toBe(201);
    expect((await gate.call(path, undefined, { method: 'HEAD' })).status).toBe(200);
  });
});

describe("a gate's routes", () => {
  const PROBES = ['/', '/api/version', '/api/tags'];
  const listing = ['tiny', 'other'].map((name) => ({ name: `${name}:latest`, digest: DIGEST }));
  const statuses = (gate, paths) => Promise.all(paths.map(async (path) => (await gate.call(path)).status));

  test('with no table answer only the probes, and those only while Ollama is up', async () => {
    const ollama = await startScripted();
    const gate = await startGateOn(ollama.url, undefined);
    expect(await statuses(gate, [...PROBES, '/api/ps', '/v1/models'])).toEqual([200, 200, 200, 503, 503]);
    expect(await rowsOf(gate)).toEqual([]);
    expect((await gate.call('/api/copy', {})).code).toBe('no_table');
    ollama.stop();
    expect(await statuses(gate, PROBES)).toEqual([502, 502, 502]);
  });

  test('send the body written anew, to its own path, with no header of the client', async () => {
    const ollama = await startScripted({ listing });
    const gate = await startGateOn(ollama.url, { gate: PASS, model: {} });
    const headers = { authorization: 'Bearer secret', 'x-mine': '1' };
    await gate.call('/api//generate/?a=b', '{"model": "tiny", "model": "other", "prompt": "hi"}', { headers });
    const [sent] = ollama.prompts();
    expect(sent).toMatchObject({ path: '/api/generate', raw: '{"model":"other","prompt":"hi"}' });
    expect(Object.keys(sent.headers).sort()).toEqual(['connection', 'content-length', 'content-type', 'host']);
  });

  test('queue an unpinned request, and free the slot of a client that leaves', async () => {
    const ollama = await startScripted({ listing, answer: ({ write }) => write(token('a'), token('b')) });
    const gate = await startGateOn(ollama.url, { gate: PASS, model: {}, backend: { concurrency: 1 } });
    const first = await gate.open('/api/generate', { model: 'other', prompt: 'hi' });
    ollama.answer = ({ end }) => end(done());
    const second = gate.generate({ model: 'other' });
    await waitFor('the queue', () => gate.state.backends.waiting === 1);
    first.body.on('error', () => {}).destroy();
    expect((await second).status).toBe(200);
    expect(await endedAs(gate, 'client_gone')).toMatchObject([{ outputTokens: 2 }]);
  });

  test('take the slot from a client that reads nothing while another waits', async () => {
    const flood = ({ write }) => write(token('a'.repeat(32 * 1024 * 1024)));
    const ollama = await startScripted({ listing, answer: flood });
    const gate = await startGateOn(ollama.url, { gate: PASS, model: {}, backend: { concurrency: 1 } });
    const first = await gate.open('/api/generate', { model: 'other', prompt: 'hi' });
    first.body.on('error', () => {});
    ollama.answer = ({ end }) => end(done());
    expect((await gate.generate({ model: 'other' })).status).toBe(200);
    expect(await endedAs(gate, 'client_stalled')).toHaveLength(1);
  });

  test('break a stream that Ollama breaks', async () => {
    const answer = ({ response, socket }) => response.write('{}\n', () => socket.destroy());
    const gate = await startGateOn((await startScripted({ listing, answer })).url, { gate: PASS, model: {} });
    await expect(gate.generate({ model: 'other', stream: true })).rejects.toThrow();
    expect(await loggedRequests(gate, 1)).toMatchObject([{ outcome: 'backend_error' }]);
  });
});
