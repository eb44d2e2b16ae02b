// `modelpin top` before real gates and servers: on one machine, in a terminal, and through a real API server.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startKubernetes } from '../../scripts/lab/kubernetes.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { gateTableText, startGateOn } from '../support/gate.ts';
import { addNode, startKubelet } from '../support/kubelet.ts';
import { startGated } from '../support/llama.ts';
import { folderOf, MAIN, modelpin } from '../support/manifests.ts';
import { namespace, object } from '../support/operator-fixtures.ts';
import { startServe } from '../support/serve.ts';

const PROMPT = 'a secret question';
const RBAC = 'rbac.authorization.k8s.io/v1';
/** All that the command needs in a cluster. */
const RULES = [
  { apiGroups: [''], resources: ['pods'], verbs: ['list'] },
  { apiGroups: [''], resources: ['pods/exec'], verbs: ['get', 'create'] },
];
const KEYS = { intern: 'intern-key', chat: 'chat-key' };
const as = (name) => ({ headers: { authorization: `Bearer ${KEYS[name]}` } });

let ollama;
let model;
beforeAll(async () => {
  ollama = await startOllama();
  const digest = await ollama.create('tiny', { gguf: tinyGguf() });
  model = { model: 'tiny', digest, context: { tokens: 512, defaultOutputTokens: 4 } };
});
afterAll(() => ollama.stop());

async function start({ stateDir = folderOf({}), upstream = ollama.url, gate: policy } = {}) {
  const gate = await startGateOn(
    upstream,
    { backend: { concurrency: 1 }, model, gate: policy },
    { keys: KEYS, stateDir },
  );
  /** Enters the queue as a request would. The first holds the only slot, and nothing is sent ahead of it. */
  function enter(name, { priority = 1, ...claim } = {}) {
    const leaving = new AbortController();
    onTestFinished(() => leaving.abort());
    const caller = { name, label: name, priority };
    return gate.queue.turn({ caller, model: 'tiny:latest', signal: leaving.signal, ...claim }).catch(() => {});
  }
  return { ...gate, stateDir, enter };
}

async function report(...args) {
  const { code, stdout, stderr } = await modelpin(['top', '-o', 'json', ...args]);
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  return JSON.parse(stdout).gates;
}

/** The command under a pseudo-terminal. After it, the shell prints its exit code and the terminal's modes. */
function inTerminal(args, { rows = 24, columns = 80 } = {}) {
  const command = `stty rows ${rows} cols ${columns}; "$NODE" "$MAIN" top ${args.join(' ')}; echo "exit $?"; stty -a`;
  const env = { ...process.env, NODE: process.execPath, MAIN, TERM: 'xterm', SHELL: '/bin/sh' };
  const child = spawn('script', ['--quiet', '--command', command, '/dev/null'], { env });
  onTestFinished(() => child.kill());
  let output = '';
  child.stdout.setEncoding('utf8').on('data', (text) => {
    output += text;
  });
  const closed = once(child, 'close');
  function screen() {
    const lines = [];
    for (const piece of output.split('\x1b[')) {
      const [, row, text] = /^(\d+)H(.*)$/s.exec(piece) ?? [];
      if (row) lines[row - 1] = text;
    }
    return lines;
  }
  return {
    screen,
    shows: (pattern) => waitFor(String(pattern), () => expect(screen().join('\n')).toMatch(pattern) ?? true),
    async press(key) {
      child.stdin.write(key);
      await closed;
      return output;
    },
  };
}

describe('on one machine', () => {
  test('shows what is loaded, who runs and waits, and use against a limit, and no prompt', async () => {
    const limits = [{ keys: ['intern'], namespaces: [], tokensPerDay: 1000, maxRunning: 1 }];
    const gate = await start({ gate: { limits, priorities: [{ keys: ['chat'], priority: 10 }] } });
    const ask = (name) => gate.generate({ model: 'tiny', prompt: PROMPT }, as(name));
    const { body } = await ask('intern');
    const turn = await gate.enter('key/long');
    const waiting = [ask('intern'), ask('intern'), ask('chat')];
    await waitFor('three requests to wait', () => gate.queue.waiting === 3);

    const group = { model: 'tiny:latest', requests: 1, longestSeconds: expect.any(Number), maxRunning: null };
    const use = { model: 'tiny', requests: 1, promptTokens: body.prompt_eval_count, outputTokens: body.eval_count };
    const tokens = use.promptTokens + use.outputTokens;
    const loaded = { model: 'tiny:latest', digest: model.digest, gpuPercent: 0, contextTokens: 512 };
    const [gates, text] = await Promise.all([
      report('--state-dir', gate.stateDir),
      modelpin(['top', '--state-dir', gate.stateDir]),
    ]);
    expect(gates).toEqual([
      {
        namespace: null,
        pod: null,
        socket: expect.stringContaining(gate.stateDir),
        backend: 'gpu',
        state: 'Ready',
        message: null,
        port: gate.port,
        server: { name: 'Ollama', version: expect.stringMatching(/^0\./), error: null },
        loaded: { rows: [{ ...loaded, bytes: expect.any(Number) }], omitted: 0 },
        running: { requests: 1, rows: [{ ...group, caller: 'key/long', priority: 1 }], omitted: 0 },
        waiting: {
          requests: 3,
          rows: [
            { ...group, caller: 'key/chat', priority: 10 },
            { ...group, caller: 'key/intern', priority: 100, requests: 2, maxRunning: 1 },
          ],
          omitted: 0,
        },
        today: {
          rows: [{ caller: 'key/intern', tokens, tokensPerDay: 1000, models: { rows: [use], omitted: 0 } }],
          omitted: 0,
        },
      },
    ]);
    expect(text.stdout).toMatch(/^1 gate: 1 running, 3 waiting\n.*^tiny:latest .* 0% +512$/ms);
    expect(text.stdout).toMatch(new RegExp(`^key/intern +tiny +1 .* ${Math.floor(tokens / 10)}% of 1000$`, 'm'));
    expect(text.stdout).not.toContain(PROMPT);
    turn.release();
    expect((await Promise.all(waiting)).map(({ status }) => status)).toEqual([200, 200, 200]);
  });

  test("llama-server's placement is unknown, and a server that is down leaves the rest of the report", async () => {
    const stateDir = folderOf({});
    const { gate, server } = await startGated({ server: { gguf: tinyGguf() }, pin: { model: 'tiny' }, stateDir });
    await gate.reaches('Converged');
    expect((await gate.generate({ model: 'tiny', options: { num_predict: 2 } })).status).toBe(200);
    expect((await modelpin(['top', '--state-dir', stateDir])).stdout).toMatch(/^tiny:latest .* unknown +4096$/m);
    await server.kill();
    expect(await report('--state-dir', stateDir)).toMatchObject([
      { state: 'ServerDown', loaded: null, today: { rows: [{ caller: 'anonymous/127.0.0.1' }] } },
    ]);
  });

  test('thousands of waiting requests make a short report, in which a name stays text', async () => {
    const gate = await start();
    await gate.enter('key/\x1b[2J\nforged\u202e');
    for (let index = 0; index < 3000; index++) void gate.enter(`key/${index % 150}`, { background: true });
    const [[{ waiting }], { stdout }] = await Promise.all([
      report('--state-dir', gate.stateDir),
      modelpin(['top', '--state-dir', gate.stateDir]),
    ]);
    expect({ ...waiting, rows: waiting.rows.length }).toEqual({ requests: 3000, rows: 100, omitted: 50 });
    expect(waiting.rows[0]).toMatchObject({ caller: 'key/0', priority: null, requests: 20 });
    expect(stdout).toContain('key/\\u{1b}[2J\\u{a}forged\\u{202e}');
    expect(stdout).toMatch(/^key\/99 +tiny:latest +background +20 .*\nand 50 more\n$/m);
  });

  test('gates may share a state folder, which only their user can enter, and each takes away its own socket', async () => {
    const stateDir = folderOf({});
    const folder = join(stateDir, 'top');
    mkdirSync(folder);
    chmodSync(folder, 0o777);
    const [first, second] = [await start({ stateDir }), await start({ stateDir })];
    expect(statSync(folder).mode & 0o777).toBe(0o700);
    const gates = await report('--state-dir', stateDir);
    expect(gates.map(({ port }) => port).sort()).toEqual([first.port, second.port].sort());
    await first.stop(0);
    const left = readdirSync(folder).map((name) => join(folder, name));
    expect(left).toEqual([gates.find(({ port }) => port === second.port).socket]);
  });

  test('--local finds a gate that was given no state folder, and not one that was killed', async () => {
    const home = folderOf({ table: gateTableText({ model }) });
    const env = { XDG_STATE_HOME: home };
    const run = () => startServe([`--table=${home}/table`, `--upstream=${ollama.url}`], env, [MAIN, 'gate']);
    const killed = await run();
    killed.signal('SIGKILL');
    await killed.exited;
    expect(await modelpin(['top', '--local'], { env })).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^modelpin: no gate runs with a state folder under .*--state-dir/),
    });
    const { port } = await run();
    expect((await modelpin(['top', '--local'], { env })).stdout).toMatch(
      new RegExp(`^1 gate.*port ${port} +gpu +Ready`, 's'),
    );
    const [folder] = readdirSync(join(home, 'modelpin'));
    expect(readdirSync(join(home, 'modelpin', folder, 'top'))).toHaveLength(1);
  });

  test('a gate that cannot have its socket says so, and serves', async () => {
    const gate = await start({ stateDir: join(folderOf({}), 'long'.repeat(30)) });
    expect(gate.logs).toContainEqual(expect.objectContaining({ problem: expect.stringContaining('over 107 bytes') }));
    expect((await gate.generate({ model: 'tiny' })).status).toBe(200);
  });

  test.each([
    ['q', 'q'],
    ['Ctrl-C', '\x03'],
  ])('in a terminal it follows the queue, fits, and gives the terminal back on %s', async (_name, key) => {
    const gate = await start();
    const terminal = inTerminal(['--state-dir', gate.stateDir], { rows: 18, columns: 60 });
    await terminal.shows(/0 running, 0 waiting.*Ready/s);
    for (let index = 0; index <= 40; index++) void gate.enter(`key/${'long'.repeat(20)}-${index}`);
    await terminal.shows(/1 running, 40 waiting.*long-1 +tiny:latest +1 +1 +\d+s\n.*and \d+ more$/s);
    expect(terminal.screen()).toHaveLength(18);
    expect(terminal.screen().filter((line) => line.length >= 60)).toEqual([]);
    const output = await terminal.press(key);
    expect(output).not.toContain('\x1b[2J');
    expect(output.split('\x1b[?25h\x1b[?1049l')[1]).toMatch(/^exit 0.* icanon .* echo /s);
  });
});

describe('in a cluster', () => {
  let kubernetes;
  let kubelet;
  beforeAll(async () => {
    kubernetes = await startKubernetes();
    kubelet = await startKubelet(kubernetes, 'gpu');
    await addNode(kubernetes, 'gone', await freePort());
    await kubernetes.apply(['ai', 'ml', 'live'].map((name) => namespace(name)));
  });
  afterAll(async () => {
    kubelet?.stop();
    await kubernetes?.stop();
  });

  /** A labelled pod. Its gate has `args`, and has started unless the pod has no node. */
  async function addPod(id, args, nodeName) {
    const gate = { name: 'modelpin-gate', image: 'modelpin' };
    const initContainers = args && [{ ...gate, restartPolicy: 'Always', args }];
    const spec = { nodeName, initContainers, containers: [{ name: 'ollama', image: 'ollama' }] };
    await kubernetes.apply(object('v1', 'Pod', id, { spec }, { labels: { 'modelpin.dev/gate': 'gpu' } }));
    if (!args || !nodeName) return;
    const running = { ...gate, imageID: '', ready: true, started: true, restartCount: 0, state: { running: {} } };
    const [namespace, name] = id.split('/');
    const patch = JSON.stringify({ status: { initContainerStatuses: [running] } });
    const { stderr } = await kubernetes.kubectl([
      'patch',
      'pod',
      name,
      '-n',
      namespace,
      '--subresource=status',
      '-p',
      patch,
    ]);
    expect(stderr).toBe('');
  }

  test('reads each gate by exec, and says why it cannot read the others', async () => {
    const gate = await start();
    await gate.enter('namespace/chat');
    const args = [`--state-dir=${gate.stateDir}`];
    await Promise.all([
      addPod('ai/a-ready', args, 'gpu'),
      addPod('ai/b-pending', args),
      addPod('ai/c-old', [`--state-dir=${folderOf({})}`], 'gpu'),
      addPod('ai/d-older', ['--port=11434'], 'gpu'),
      addPod('ai/e-node-gone', args, 'gone'),
      addPod('ml/no-gate', undefined, 'gpu'),
    ]);
    const access = ['--kubeconfig', kubernetes.kubeconfig];
    const [all, none] = await Promise.all([report(...access, '-A'), modelpin(['top', ...access])]);
    expect(all).toMatchObject([
      { namespace: 'ai', pod: 'a-ready', backend: 'gpu', state: 'Ready', running: { requests: 1 } },
      { pod: 'b-pending', state: 'Starting', running: null },
      { pod: 'c-old', state: 'TooOld' },
      { pod: 'd-older', state: 'TooOld' },
      { pod: 'e-node-gone', state: 'Unreachable', message: expect.stringContaining('connection refused') },
      { namespace: 'ml', pod: 'no-gate', state: 'NoGate' },
    ]);
    expect(none).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('no gate runs in namespace default: try -A'),
    });
    // It leaves no process in the pod.
    const { container, exited } = kubelet.execs.find(({ pod }) => pod === 'a-ready');
    expect([container, await exited]).toEqual(['modelpin-gate', 0]);
  });

  test("shows a pod's own gate, when its state folder also has the socket of another pod", async () => {
    const gate = await start();
    // A link is a socket that answers, and that is not bound under this name.
    const other = join((await start()).stateDir, 'top');
    symlinkSync(join(other, readdirSync(other)[0]), join(gate.stateDir, 'top/0'));
    await kubernetes.apply(namespace('rolled'));
    await addPod('rolled/new', [`--state-dir=${gate.stateDir}`], 'gpu');
    expect(await report('--kubeconfig', kubernetes.kubeconfig, '-n', 'rolled')).toMatchObject([{ port: gate.port }]);
  });

  test('names the verbs that are missing', async () => {
    await addPod('default/gate', [`--state-dir=${(await start()).stateDir}`], 'gpu');
    const config = JSON.parse(readFileSync(kubernetes.kubeconfig, 'utf8'));
    const roles = { lister: RULES.slice(0, 1), admin: RULES };
    await kubernetes.apply(
      Object.entries(roles).flatMap(([name, rules]) => [
        object('v1', 'ServiceAccount', `default/${name}`),
        object(RBAC, 'Role', `default/${name}`, { rules }),
        object(RBAC, 'RoleBinding', `default/${name}`, {
          roleRef: { kind: 'Role', name },
          subjects: [{ kind: 'ServiceAccount', name, namespace: 'default' }],
        }),
      ]),
    );
    async function topAs(name, ...args) {
      const token = (await kubernetes.kubectl(['create', 'token', name])).stdout.trim();
      const folder = folderOf({ config: JSON.stringify({ ...config, users: [{ name: 'admin', user: { token } }] }) });
      return modelpin(['top', '--kubeconfig', join(folder, 'config'), ...args]);
    }
    expect(await Promise.all([topAs('lister', '-A'), topAs('lister'), topAs('admin')])).toMatchObject([
      { code: 1, stderr: expect.stringContaining('top needs the verb list on pods\n') },
      { code: 1, stderr: expect.stringContaining('top needs the verbs get and create on pods/exec') },
      { code: 0, stdout: expect.stringMatching(/default\/gate +gpu +Ready/) },
    ]);
  });

  test('live, a gate that never answers holds up no other, and one exec serves the whole view', async () => {
    const gate = await start();
    const args = [`--state-dir=${gate.stateDir}`];
    await Promise.all(['frozen', 'hung', 'well'].map((name) => addPod(`live/${name}`, args, 'gpu')));
    const terminal = inTerminal(['--kubeconfig', kubernetes.kubeconfig, '-n', 'live']);
    await terminal.shows(/live\/hung +gpu +Asking.*live\/well +gpu +Ready/s);
    await gate.enter('key/chat');
    await terminal.shows(/live\/well +key\/chat/);
    expect(await terminal.press('q')).toContain('exit 0');
    expect(kubelet.execs.filter(({ pod }) => pod === 'well')).toHaveLength(1);
  });
});
