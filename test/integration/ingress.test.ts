// Streams through a real nginx with the settings that it comes with.
import { Agent, request } from 'undici';
import { describe, expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../scripts/lab/ports.ts';
import { startServer } from '../../scripts/lab/server.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { DIALECT_TABLE } from '../support/dialect-table.ts';
import { startGateOn } from '../support/gate.ts';
import { done, startScripted, token } from '../support/scripted-ollama.ts';
import { MAIN, scratch, startServe } from '../support/serve.ts';
import { clientOf, startProxy, tableText } from '../support/sidecar.ts';

const messages = [{ role: 'user', content: 'hello' }];

async function behindNginx(answer, settings = '') {
  const proxy = await startProxy({ backends: { gpu: { url: (await startScripted({ answer })).url } } });
  return nginxBefore(proxy, settings);
}

async function nginxBefore(proxy, settings, upstream = '') {
  const port = await freePort();
  const { path, write } = scratch();
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path ${path};`);
  const config = write(
    'nginx.conf',
    `${process.getuid() === 0 ? 'user root root;' : ''} daemon off; master_process off; pid ${path}/pid; events {}
    http { access_log off; ${temporary.join(' ')} ${upstream} server { listen 127.0.0.1:${port}; location / { proxy_pass ${proxy.url}; ${settings} } } }`,
  );
  const client = clientOf(`http://127.0.0.1:${port}`);
  const nginx = await startServer(toolPath('nginx'), ['-e', 'stderr', '-c', config], {
    isReady: () => client.call('/'),
  });
  onTestFinished(nginx.stop);
  return client;
}

test.each([
  ['/api/chat', { messages }],
  ['/v1/chat/completions', { messages }],
  ['/v1/responses', { input: messages }],
  ['/v1/messages', { messages }],
])('%s passes its first token before the second is made', async (path, body) => {
  const arrived = Promise.withResolvers();
  const nginx = await behindNginx(async ({ write, end }) => {
    write(token('one'));
    await arrived.promise;
    end(token('two'), done());
  });
  let text = '';
  for await (const chunk of (await nginx.open(path, { model: 'tiny', stream: true, ...body })).body) {
    text += chunk;
    if (text.includes('"one"')) arrived.resolve();
  }
  expect(text).toContain('"two"');
});

test('behind a trusted nginx, an anonymous caller has its own address, whatever it writes', async () => {
  const gate = await startGateOn((await startScripted()).url, {});
  const nginx = await nginxBefore(gate, 'proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;');
  async function nameAt({ url }, localAddress, ...written) {
    const dispatcher = new Agent({ localAddress });
    onTestFinished(() => dispatcher.destroy());
    const { headers } = await request(url, { dispatcher, headers: { 'x-forwarded-for': written } });
    const id = headers['modelpin-request-id'];
    return (await waitFor('its line', () => gate.logs.find(({ requestId }) => requestId === id))).caller;
  }
  expect(await nameAt(nginx, '127.0.0.2')).toBe('anonymous/127.0.0.1');
  gate.load({ gate: { trustedProxies: ['127.0.0.1', 'fd00::/64'] } });
  expect([
    await nameAt(nginx, '127.0.0.2'),
    await nameAt(nginx, '127.0.0.3', '192.0.2.1', 'junk, 127.0.0.1'),
    await nameAt(gate, '127.0.0.4', '192.0.2.1'),
    await nameAt(gate, '127.0.0.1', '192.0.2.1', '192.0.2.2'),
  ]).toEqual(['127.0.0.2', '127.0.0.3', '127.0.0.4', '192.0.2.2'].map((address) => `anonymous/${address}`));
});

describe('an event stream that is silent for longer than the ingress waits', () => {
  test('is pinged, and completes', async () => {
    const nginx = await behindNginx(({ write, end }) => {
      write(token('one'));
      setTimeout(end, 13_000, token('two'), done());
    }, 'proxy_read_timeout 12s;');
    const rows = DIALECT_TABLE.filter(({ name, streams }) => streams && name.startsWith('/v1/'));
    const answers = await Promise.all(rows.map((row) => row.send(nginx)));
    expect(answers).toMatchObject(Array(4).fill({ completed: true, text: 'onetwo' }));
  });
});

test('when one of two front proxies is killed, only the requests that it had accepted fail', async () => {
  const gate = await startGateOn((await startScripted()).url, {}, { parallel: 8 });
  const table = scratch().write('table.json', tableText({ backends: { gpu: { url: gate.url, gate: {} } } }));
  const replicas = await Promise.all(
    [1, 2].map(() => startServe([`--table=${table}`, '--allow-host=front'], {}, [MAIN, 'front-proxy'])),
  );
  const servers = replicas.map(({ port }) => `server 127.0.0.1:${port};`).join(' ');
  const nginx = await nginxBefore({ url: 'http://front' }, '', `upstream front { ${servers} }`);
  const failed = [];
  let [sent, isDead, sentSince] = [0, false, 0];
  async function work() {
    while (sentSince < 100) {
      const wasDead = isDead;
      if (wasDead) sentSince += 1;
      const killing = ++sent === 100;
      const answer = nginx.generate().catch(() => ({}));
      if (killing) process.kill(replicas[0].pid, 'SIGKILL');
      if ((await answer).status !== 200) failed.push({ wasDead });
      if (killing) isDead = await replicas[0].exited.then(() => true);
    }
  }
  await Promise.all(Array.from({ length: 6 }, work));
  expect(replicas[0].logs().some(({ status }) => status === 200)).toBe(true);
  expect([failed.filter(({ wasDead }) => wasDead), failed.length <= 6]).toEqual([[], true]);
});
