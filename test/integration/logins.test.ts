// The logins that real clients have: a Basic password, and the signature of Ollama's command.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test, vi } from 'vitest';
import { TERMS_HEADER } from '../../core/upstream/gate-terms.ts';
import { LOGIN_CHECK_HEADER } from '../../core/upstream/login-check.ts';
import { followKeys } from '../../gate/callers/keys.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { folderOf } from '../support/manifests.ts';
import { scrape } from '../support/metrics.ts';
import { scripted } from '../support/registry.ts';
import { hold, startScripted } from '../support/scripted-ollama.ts';
import { DIGEST, startProxy } from '../support/sidecar.ts';
import { nowSeconds, sshKey } from '../support/ssh-keys.ts';

const [ana, ben, stranger] = [sshKey(), sshKey(), sshKey()];
const CLOSED = { callers: 'Authenticated' };
const CHECK = { [LOGIN_CHECK_HEADER]: 'true' };
const PROMPT = { model: 'tiny', prompt: 'hello', stream: false };
const basic = (pair) => ({ authorization: `Basic ${btoa(pair)}` });
const logged = (gate, line) =>
  vi.waitFor(() => expect(gate.logs).toContainEqual(expect.objectContaining(line)), 10_000);

async function keysIn(files) {
  const [folder, log] = [folderOf(files), { info: vi.fn(), error: vi.fn() }];
  return { folder, log, keys: await followKeys(folder, log) };
}

/** A gate takes no signature from before its start, so this one has started two minutes ago. */
async function start(script, resources) {
  const ollama = await startScripted(script);
  const { folder, keys } = await keysIn({ ana: ana.line, ben: ben.line, app: 'open:sesame' });
  vi.setSystemTime(Date.now() - 120_000);
  const gate = await startGateOn(ollama.url, { gate: CLOSED, ...resources }, { keys }).finally(vi.useRealTimers);
  return { ollama, gate, folder, keys };
}

describe('a Basic password', () => {
  test("is a key under any user name, and the caller has the key's name", async () => {
    const { gate } = await start();
    const statusWith = async (pair) => (await gate.generate({}, { headers: basic(pair) })).status;
    const pairs = ['ana:open:sesame', ':open:sesame', 'open:sesame', 'app:', 'app'];
    expect(await Promise.all(pairs.map(statusWith))).toEqual([200, 200, 401, 401, 401]);
    await logged(gate, { caller: 'key/app', status: 200 });
    expect((await gate.call('/api/tags', undefined, { headers: basic('a:wrong') })).status).toBe(401);
  });

  test("is a sidecar's token too, and a 401 offers both schemes", async () => {
    const proxy = await startProxy({ backends: { gpu: { url: (await startScripted()).url } } }, { token: () => 'x' });
    expect((await proxy.generate({}, { headers: basic('me:x') })).status).toBe(200);
    expect(await proxy.generate({}, { headers: basic('x:y') })).toMatchObject({
      status: 401,
      headers: { 'www-authenticate': ['Bearer', 'Basic realm="modelpin"'] },
    });
  });
});

describe('a key file', () => {
  test.each([
    ['no comment', `ssh-ed25519 ${ana.blob}`],
    ['no type', ana.blob],
    ['comments and another key', `# Ana\r\n${ben.line}\r\n\r\n  ssh-ed25519\t${ana.blob} Åna’s PC\r\n`],
    ['UTF-16', Buffer.from(`\ufeff${ana.line}`, 'utf16le')],
  ])('with %s gives a public key, and no secret one', async (_, text) => {
    const { keys, log } = await keysIn({ ana: text });
    expect([keys(ana.blob, 'public'), keys(ana.blob, 'secret'), log.error.mock.calls]).toEqual(['ana', undefined, []]);
  });

  test.each([
    ['a private key', ana.pem, 'is a private key'],
    ['an RSA key', 'ssh-rsa AAAAB3NzaC1yc2EAAAADAQAB me', 'no other type'],
    ['a key that is cut short', ana.blob.slice(0, -1), 'whole public key'],
    ['a key in quotes', `"${ana.blob}"`, 'whole public key'],
  ])('with %s is refused, and its text is not logged', async (_, text, cause) => {
    const { keys, log, folder } = await keysIn({ ana: text, ben: ben.line });
    expect(log.error.mock.calls).toEqual([[{ file: join(folder, 'ana') }, expect.stringContaining(cause)]]);
    expect([keys(text, 'secret'), keys(ana.blob, 'public'), keys(ben.blob, 'public')]).toEqual([
      undefined,
      undefined,
      'ben',
    ]);
  });
});

describe('a signature', () => {
  test('is the only way in for a public key', async () => {
    const { gate } = await start();
    for (const text of [ana.blob, `ssh-ed25519 ${ana.blob}`, ana.line.trim()]) {
      for (const headers of [{ authorization: `Bearer ${text}` }, { 'x-api-key': text }, basic(`ana:${text}`)])
        expect((await gate.generate({}, { headers })).status).toBe(401);
    }
    expect((await ana.signed('POST', '/api/generate')(gate, PROMPT)).status).toBe(200);
    await logged(gate, { caller: 'key/ana', status: 200 });
  });

  test('is refused, with the cause, unless it is fresh and for this very call', async () => {
    const { gate, ollama } = await start();
    const ts = nowSeconds();
    const own = ana.signed('POST', '/api/generate', ts).authorization;
    const cases = [
      [stranger.signed('POST', '/api/generate', ts).authorization, `?ts=${ts}`, /does not know your public key/],
      [own.replace(ana.blob, ben.blob), `?ts=${ts}`, /not for this request/],
      [ana.signed('POST', '/api/chat', ts).authorization, `?ts=${ts}`, /not for this request/],
      [ana.signed('GET', '/api/generate', ts).authorization, `?ts=${ts}`, /not for this request/],
      [`${ana.blob}:!`, `?ts=${ts}`, /not for this request/],
      [own, `?ts=${ts + 1}`, /not for this request/],
      [own, '', /needs one \?ts=/],
      [own, `?ts=${ts}&ts=${ts}`, /needs one \?ts=/],
      [ana.signed('POST', '/api/generate', ts - 90).authorization, `?ts=${ts - 90}`, /clock is \d+ s behind/],
      [ana.signed('POST', '/api/generate', ts + 90).authorization, `?ts=${ts + 90}`, /clock is \d+ s ahead/],
    ];
    for (const [authorization, query, cause] of cases) {
      const { status, body } = await gate.call(`/api/generate${query}`, PROMPT, { headers: { authorization } });
      expect([status, body.error]).toEqual([401, expect.stringMatching(cause)]);
    }
    expect(ollama.prompts()).toEqual([]);
  });

  test('works once: at the same time, in another spelling, and after a restart', async () => {
    const { gate, ollama, keys } = await start();
    const send = ana.signed('POST', '/api/generate', nowSeconds() + 1);
    const answers = await Promise.all([1, 2, 3].map(() => send(gate, PROMPT)));
    expect(answers.map(({ status }) => status).sort()).toEqual([200, 401, 401]);
    const unpadded = await send(gate, PROMPT, { authorization: send.authorization.replace(/=+$/, '') });
    expect(unpadded.body.error).toContain('has been used');
    const restarted = await startGateOn(ollama.url, { gate: CLOSED }, { keys });
    expect((await send(restarted, PROMPT)).body.error).toContain('just started');
    expect(ollama.prompts()).toHaveLength(1);
  });

  test("serves every API, and a batch belongs to its signer's key", async () => {
    const { gate } = await start();
    const messages = [{ role: 'user', content: 'hello' }];
    for (const path of ['/', '/api/version', '/api/tags', '/api/ps', '/v1/models', '/v1/models/tiny'])
      expect((await ana.signed('GET', path)(gate)).status, path).toBe(200);
    for (const path of ['/v1/chat/completions', '/v1/messages'])
      expect((await ana.signed('POST', path)(gate, { model: 'tiny', messages })).status, path).toBe(200);
    const batch = await ana.signed('POST', '/api/v1/batch')(gate, { model: 'tiny', items: [{ id: 1, messages }] });
    const seen = await Promise.all([ana, ben].map((key) => key.signed('GET', batch.headers.location)(gate)));
    expect([batch, ...seen].map(({ status }) => status)).toEqual([200, 200, 404]);
  });

  test('is given back by a gate that is busy, and its wait ends when its file is removed', async () => {
    const held = hold();
    const { gate, ollama, folder } = await start({ answer: held.answer }, { backend: { concurrency: 1 } });
    const running = gate.generate({}, { headers: basic(':open:sesame') });
    await waitFor('the first prompt', () => ollama.prompts().length === 1);
    const usual = { resource: 'ai/pin-0', digests: [DIGEST], tokens: 4096, outputAtMost: false };
    const terms = (wait) => ({
      [TERMS_HEADER]: JSON.stringify({ ...usual, truncateEmbeddings: false, thinkIfAble: false, wait }),
    });
    const send = ana.signed('POST', '/api/generate');
    expect((await send(gate, PROMPT, terms(false))).code).toBe('busy');
    const waiting = send(gate, PROMPT, terms(true));
    await waitFor('the wait', () => new Map(gate.queue.waitingByCaller()).get('key/ana'));
    expect((await send(gate, PROMPT, terms(false))).body.error).toContain('has been used');
    rmSync(join(folder, 'ana'));
    await waitFor('the removal', async () => (await ana.signed('GET', '/x')(gate, undefined, CHECK)).status === 401);
    held.open();
    expect([(await running).status, (await waiting).body.error]).toEqual([200, 'tiny: the key has been removed']);
  });
});

describe('a check of a login', () => {
  test('runs no route, on any method and path, and is not counted when it passes', async () => {
    const { gate, ollama } = await start();
    for (const line of ['POST /api/generate', 'GET /api/tags', 'HEAD /', 'PUT /nowhere', 'OPTIONS /', 'GET /%zz']) {
      const [method, path] = line.split(' ');
      const statusWith = async (headers) =>
        (await gate.call(path, undefined, { method, headers: { ...CHECK, ...headers } })).status;
      const statuses = await Promise.all([basic(':open:sesame'), basic(':wrong'), {}].map(statusWith));
      expect(statuses, line).toEqual([204, 401, 401]);
    }
    expect([ollama.prompts(), Object.keys(await scrape(gate.adminPort)).join()]).toEqual([
      [],
      expect.not.stringContaining('key/app'),
    ]);
    gate.load({});
    expect((await gate.call('/api/tags', undefined, { headers: CHECK })).status).toBe(204);
    const waiting = await startGateOn(ollama.url, undefined);
    expect((await waiting.call('/api/tags', undefined, { headers: CHECK })).code).toBe('no_table');
  });

  test('does not use up a signature, and holds a heartbeat until the last ones cannot recur', async () => {
    const { gate } = await start();
    const send = ana.signed('POST', '/api/generate');
    const statuses = [];
    for (const headers of [CHECK, CHECK, {}, CHECK]) statuses.push((await send(gate, PROMPT, headers)).status);
    expect(statuses).toEqual([204, 204, 200, 401]);
    expect((await ana.signed('HEAD', '/', send.ts)(gate, undefined, CHECK)).status).toBe(204);
    expect(nowSeconds()).toBeGreaterThan(send.ts);
  });
});

test.each([
  ['ollama/0.24.0 (amd64 linux) Go/go1.26.0', 403],
  ['ollama-python/0.6.1 (x86_64 linux) Python/3.13.0', 401],
  ['ollama-js/0.6.3 (x64 linux Node.js/v24.0.0)', 401],
])('%s is refused with a %i', async (agent, status) => {
  const { gate } = await start();
  expect(await gate.generate({}, { headers: { 'user-agent': agent } })).toMatchObject({ status, code: 'unauthorized' });
});

describe("Ollama's own command", () => {
  let ollama;
  let digest;
  beforeAll(async () => {
    ollama = await startOllama();
    digest = await ollama.create('tiny', { gguf: tinyGguf(), parameters: { num_thread: 1 } });
  });
  afterAll(() => ollama?.stop());

  async function startReal(policy) {
    const { keys } = await keysIn({ ana: ana.line });
    return startGateOn(
      ollama.url,
      {
        gate: { ...CLOSED, ...policy },
        model: { digest, allowUnload: true, context: { tokens: 512, maxOutputTokens: 2 } },
      },
      { keys },
    );
  }

  /** `$O` is the command, which signs with this key if there is one. */
  function envOf({ url }, key) {
    const home = folderOf({});
    mkdirSync(join(home, '.ollama'));
    if (key) writeFileSync(join(home, '.ollama/id_ed25519'), key.pem);
    return { HOME: home, O: ollama.binary, OLLAMA_HOST: url, OLLAMA_AUTH: key && '1', OLLAMA_NO_CLOUD: '1' };
  }

  const shell = (server, key, script) => run('sh', ['-ec', script], { env: envOf(server, key) });

  const served = (gate, route) =>
    gate.logs.filter((line) => line.route === route && line.caller === 'key/ana' && line.outcome === 'ok').length;

  test('runs, lists, shows, stops, pulls and removes, with no pause between commands', async () => {
    const gate = await startReal({ unpinned: 'Pass' });
    await Promise.all(['a', 'b'].map((name) => ollama.copy('tiny', name)));
    const commands = [
      'run tiny hi',
      'run tiny hi',
      'list',
      'list',
      'ps',
      'show tiny',
      'stop tiny',
      'pull tiny',
      'rm a b',
    ];
    const { code, stdout, stderr } = await shell(gate, ana, commands.map((each) => `$O ${each}`).join('\n'));
    expect(code, stderr).toBe(0);
    expect(stdout).toMatch(/(tiny:latest.*){3}architecture.*deleted 'a'.*deleted 'b'/s);
  });

  test('chats in a terminal, however fast its lines are typed', async () => {
    const gate = await startReal();
    const terminal = spawn('script', ['-qec', '"$O" run tiny', '/dev/null'], {
      env: { ...process.env, ...envOf(gate, ana), TERM: 'dumb' },
    });
    onTestFinished(() => terminal.kill());
    const lines = ['one', 'two', 'three', '/bye'];
    let [screen, typed] = ['', 0];
    terminal.stdout.on('data', (chunk) => {
      screen += chunk;
      if (screen.split('Send a message').length > typed + 1) terminal.stdin.write(`${lines[typed++]}\r`);
    });
    expect((await once(terminal, 'close'))[0], screen).toBe(0);
    await waitFor('three turns', () => served(gate, 'POST /api/chat') === 3);
  });

  test('says what to do when it is refused, and fails', async () => {
    const gate = await startReal();
    const proxy = await startProxy({ backends: { gpu: { url: ollama.url } } }, { token: () => 'secret' });
    const cases = [
      [gate, undefined, '$O run tiny hi', 'set OLLAMA_AUTH=1'],
      [gate, undefined, '$O list', 'set OLLAMA_AUTH=1'],
      [gate, stranger, '$O run tiny hi', 'does not know your public key'],
      [proxy, undefined, '$O run tiny hi', "Ollama's command cannot send"],
    ];
    for (const [server, key, script, advice] of cases)
      expect(await shell(server, key, script)).toMatchObject({ code: 1, stderr: expect.stringContaining(advice) });
  });

  test('fails with the cause when another command has made the same call in that second', async () => {
    const { gate } = await start();
    const doubling = await scripted(async ({ method, url, headers }, response) => {
      await gate.call(url, undefined, { method, headers });
      const { status, text } = await gate.call(url, undefined, { method, headers });
      response.writeHead(status).end(text);
    });
    expect(await shell(doubling, ana, '$O ps')).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('has been used'),
    });
  });
});
