import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { injectFile } from '../../../../cli/inject/file.ts';
import { applyPatch } from '../../../../cli/inject/patch.ts';
import { injectPod } from '../../inject.ts';

const settings = { image: 'example.com/modelpin:1' };
const ROOT = '/var/lib/modelpin/server';
const MOVED = ['--host', '127.0.0.1', '--port', '21434'];
const MODEL = ['-m', '/models/a.gguf'];
const words = (text) => text.split(' ');
const env = (values) =>
  Object.entries(values).map(([name, value]) => (typeof value === 'string' ? { name, value } : { name, ...value }));
const hidden = { valueFrom: { secretKeyRef: { name: 'llama', key: 'value' } } };
const envFrom = [{ configMapRef: { name: 'llama' } }];
const claim = { persistentVolumeClaim: { claimName: 'models' } };
const script = (text) => ({ command: ['/bin/sh', '-c'], args: [text] });
const llama = { name: 'llama', image: 'ghcr.io/ggml-org/llama.cpp:server-cuda-b9222' };

/** `mounts` has, for each path, the volume's source and then further fields of the mount. */
function pod(container, { annotations = {}, mounts = { '/models': [claim] }, others = [], ...spec } = {}) {
  const all = Object.entries(mounts).map(([mountPath, [source, more]], at) => ({
    mount: { name: `v${at}`, mountPath, ...more },
    volume: { name: `v${at}`, ...source },
  }));
  const prefixed = Object.entries(annotations).map(([key, value]) => [`modelpin.dev/${key}`, value]);
  const own = { ...llama, ...(all.length > 0 && { volumeMounts: all.map(({ mount }) => mount) }), ...container };
  return {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { labels: { 'modelpin.dev/gate': 'gpu' }, annotations: Object.fromEntries(prefixed) },
    spec: { containers: [own, ...others], volumes: all.map(({ volume }) => volume), ...spec },
  };
}

/** Every pod that passes through here is also injected a second time, and as text by `modelpin inject`. */
function gated(...given) {
  const original = pod(...given);
  const { patch, warnings, reason } = injectPod(original, settings);
  expect(reason).toBeUndefined();
  const result = structuredClone(original);
  applyPatch(result, patch);
  expect(injectPod(result, settings).patch).toEqual([]);
  const { text, problems } = injectFile('a.yaml', stringify(original, { aliasDuplicateObjects: false }), settings);
  expect([problems.filter(({ warning }) => !warning), parse(text)]).toEqual([[], result]);

  const { spec } = result;
  const [server] = spec.containers;
  const gate = spec.initContainers.find(({ name }) => name === 'modelpin-gate');
  const end = gate.args.includes('--') ? gate.args.indexOf('--') : undefined;
  return {
    spec,
    server,
    gate,
    warnings,
    variables: Object.fromEntries((server.env ?? []).map(({ name, value }) => [name, value])),
    flags: Object.fromEntries(gate.args.slice(0, end).map((arg) => arg.slice(2).split('='))),
    line: end && gate.args.slice(end + 1),
    copies: gate.env.filter(({ name }) => name.startsWith('MODELPIN_SERVER_')),
    mounts: gate.volumeMounts.filter(({ mountPath }) => mountPath.startsWith(ROOT)),
  };
}

describe('one model', () => {
  test('as LLMKube starts it, only its address and its preStop change', () => {
    const own = { readinessProbe: { httpGet: { path: '/health', port: 8081 } } };
    const args = words('--model /models/a.gguf --host 0.0.0.0 --port 8081 --metrics');
    const { server, flags, line, mounts, warnings, spec } = gated({ args, ...own });
    const moved = words('--model /models/a.gguf --host 127.0.0.1 --port 21434 --metrics');
    const lifecycle = { preStop: { httpGet: { path: '/drained', port: 11433 } } };
    expect(server).toEqual({ ...pod(own).spec.containers[0], args: moved, lifecycle });
    expect(flags).toMatchObject({
      protocol: 'LlamaServer',
      port: '8081',
      upstream: 'http://127.0.0.1:21434',
      'server-root': ROOT,
      'server-dir': '/app',
      'state-dir': '/var/lib/modelpin/state',
    });
    expect([flags.store, flags.parallel, flags.listen, spec.securityContext]).toEqual(Array(4).fill(undefined));
    expect([line, warnings]).toEqual([['llama-server', ...moved], []]);
    expect(mounts).toEqual([{ name: 'v0', mountPath: `${ROOT}/models`, readOnly: true }]);
    expect(spec.volumes.map(({ name }) => name)).toContain('modelpin-state');
  });

  test.each([
    [
      { args: [...MODEL, '--port', '1', '--port', '9000'] },
      '9000',
      { args: [...MODEL, ...words('--port 21434 --port 21434 --host 127.0.0.1')] },
    ],
    [{ args: MODEL, env: env({ LLAMA_ARG_PORT: '9000' }) }, '9000', { args: [...MODEL, ...MOVED] }],
    [
      { args: [...MODEL, '--port', '$(P)'], env: env({ P: '9000' }) },
      '9000',
      { args: [...MODEL, ...words('--port 21434 --host 127.0.0.1')] },
    ],
    [
      { image: 'own', command: ['/opt/llama-server', ...MODEL] },
      '8080',
      { command: ['/opt/llama-server', ...MODEL, ...MOVED] },
    ],
    [
      { image: 'own', command: ['llama-server', '--port'], args: ['80', ...MODEL] },
      '80',
      { args: ['21434', ...MODEL, '--host', '127.0.0.1'] },
    ],
    [
      { image: 'own', command: ['tini', '--'], args: ['llama-server', ...MODEL] },
      '8080',
      { args: ['llama-server', ...MODEL, ...MOVED] },
    ],
    [
      { image: 'ghcr.io/ggml-org/llama.cpp:full', args: ['--server', ...MODEL] },
      '8080',
      { args: ['--server', ...MODEL, ...MOVED] },
    ],
  ])('%j, on port %s, is moved by its arguments', (container, port, changed) => {
    const { server, flags, line } = gated(container);
    expect([server.command, server.args, server.env]).toEqual([
      changed.command ?? container.command,
      changed.args,
      container.env,
    ]);
    expect([flags.port, line[0]]).toEqual([port, 'llama-server']);
    expect(line[1]).toMatch(/^(-m|--port)$/);
  });

  test("with no arguments it is moved by variables, which leave the image's CMD in force", () => {
    const given = env({ LLAMA_ARG_MODEL: '/models/a.gguf', LLAMA_ARG_PORT: '9000', OTHER: 'x' });
    const { server, variables, flags, line, copies } = gated({ image: 'own', env: given });
    expect([server.args, flags.port, flags['server-dir'], line]).toEqual([
      undefined,
      '9000',
      undefined,
      ['llama-server'],
    ]);
    expect(variables).toMatchObject({ LLAMA_ARG_HOST: '127.0.0.1', LLAMA_ARG_PORT: '21434' });
    expect(copies.map(({ name }) => name.replace('MODELPIN_SERVER_LLAMA_ARG_', ''))).toEqual(['MODEL', 'PORT', 'HOST']);
  });

  test('a script is moved by variables, and the gate is told no command line', () => {
    const container = { image: 'own', ...script('set -e\nexec /app/llama-server \\\n  -m "/models/$FILE"'), envFrom };
    const { server, variables, line, copies, gate } = gated(container);
    expect([server.args, line, copies, gate.envFrom]).toEqual([container.args, undefined, [], undefined]);
    expect(variables).toEqual({ LLAMA_ARG_HOST: '127.0.0.1', LLAMA_ARG_PORT: '21434' });
  });

  test('the gate gets the variables that its command line needs, and no token', () => {
    const cpus = { valueFrom: { resourceFieldRef: { resource: 'limits.cpu' } } };
    const { line, copies } = gated({
      args: words('-m $(FILE) --hf-token $(TOKEN) -a $$(DIR)-$(UNSET)'),
      env: env({
        TOKEN: hidden,
        NAME: hidden,
        DIR: '/models',
        FILE: '$(DIR)/$(NAME)$(LATER)',
        LATER: 'x',
        LLAMA_ARG_THREADS: cpus,
      }),
    });
    expect(line).toEqual([...words('llama-server -m $(MODELPIN_SERVER_FILE) -a $$(DIR)-$(UNSET)'), ...MOVED]);
    expect(copies).toEqual(
      env({
        MODELPIN_SERVER_NAME: hidden,
        MODELPIN_SERVER_DIR: '/models',
        MODELPIN_SERVER_FILE: '$(MODELPIN_SERVER_DIR)/$(MODELPIN_SERVER_NAME)$(LATER)',
        MODELPIN_SERVER_LLAMA_ARG_THREADS: {
          valueFrom: { resourceFieldRef: { resource: 'limits.cpu', containerName: 'llama' } },
        },
      }),
    );
  });

  test('envFrom is copied under the prefix, and may set any variable that is referred to', () => {
    const sources = [...envFrom, { prefix: 'LLAMA_', secretRef: { name: 'more', optional: true } }];
    const { gate, line } = gated({ args: ['-m', '/models/$(FILE)'], envFrom: sources });
    expect(line[2]).toBe('/models/$(MODELPIN_SERVER_FILE)');
    expect(gate.envFrom).toEqual([
      { ...sources[0], prefix: 'MODELPIN_SERVER_' },
      { ...sources[1], prefix: 'MODELPIN_SERVER_LLAMA_' },
    ]);
  });

  test('variables that double each other do not exhaust the webhook', () => {
    const doubling = Array.from({ length: 60 }, (_, at) => ({ name: `V${at + 1}`, value: `$(V${at})`.repeat(50) }));
    expect(gated({ args: [...MODEL, '-a', '$(V60)'], env: doubling }).copies).toHaveLength(60);
  });

  test('the gate mounts what may hold models, and nothing that holds credentials', () => {
    const { mounts, copies } = gated(
      { args: MODEL, env: env({ POD: hidden }) },
      {
        mounts: {
          '/models/': [{ image: { reference: 'a' } }, { subPath: 'b', readOnly: true }],
          '/models/templates': [{ configMap: { name: 'a' } }],
          '/data': [claim, { subPathExpr: '$(POD)' }],
          '/data/fuse': [{ csi: { driver: 'fuse' } }, { mountPropagation: 'Bidirectional' }],
          '/keys': [{ secret: { secretName: 'a' } }],
          '/token': [{ projected: {} }],
          '/labels': [{ downwardAPI: {} }],
          '/vault': [{ csi: { driver: 'secrets-store.csi.k8s.io' } }],
          '/dev/shm': [{ emptyDir: {} }],
          '/var/run/a': [{ hostPath: { path: '/a' } }],
        },
      },
    );
    expect(mounts).toEqual([
      { name: 'v0', mountPath: `${ROOT}/models`, readOnly: true, subPath: 'b' },
      { name: 'v1', mountPath: `${ROOT}/models/templates`, readOnly: true },
      // The next one's mount point may have to be made in it.
      { name: 'v2', mountPath: `${ROOT}/data`, subPathExpr: '$(MODELPIN_SERVER_POD)' },
      { name: 'v3', mountPath: `${ROOT}/data/fuse`, readOnly: true, mountPropagation: 'HostToContainer' },
    ]);
    expect(copies).toEqual(env({ MODELPIN_SERVER_POD: hidden }));
  });

  test.each([
    [{}, {}, '/var/cache/modelpin'],
    [{}, { '/models': [claim] }, '/var/cache/modelpin'],
    [{ LLAMA_CACHE: '/cache' }, {}, '/var/cache/modelpin'],
    [{ LLAMA_CACHE: '/models/cache' }, { '/models': [claim] }, '/models/cache'],
    [{ HF_HOME: '/models' }, { '/models': [claim] }, undefined],
    [{ HOME: '/models' }, { '/models': [claim] }, undefined],
    [{}, { '/root/.cache': [claim] }, undefined],
    [{}, { '/root/.cache/llama.cpp': [claim] }, '/root/.cache/llama.cpp'],
  ])('-hf with %j and %j has LLAMA_CACHE %s', (values, own, cache) => {
    const hook = { preStop: { exec: { command: ['/bye'] } } };
    const { variables, mounts, server, spec } = gated(
      { args: ['-hf', 'a/b'], env: env(values), lifecycle: hook },
      { mounts: own },
    );
    const isAdded = cache === '/var/cache/modelpin';
    expect(variables.LLAMA_CACHE).toBe(cache);
    expect(mounts.some(({ mountPath }) => mountPath === `${ROOT}/var/cache/modelpin`)).toBe(isAdded);
    const added = [server.volumeMounts, spec.volumes].map((list) =>
      list.some(({ name }) => name === 'modelpin-models'),
    );
    expect(added).toEqual([isAdded, isAdded]);
    expect([server.lifecycle.preStop.exec.command[0], server.volumeMounts.at(-1).name]).toEqual([
      '/bin/sh',
      'modelpin-drain',
    ]);
  });

  const proxy = { name: 'proxy', image: 'nginx', env: env({ LLAMA_ARG_PORT: '1' }) };
  test.each([
    [{ args: [...MODEL, '--host', 'localhost'] }, [], '127.0.0.1'],
    [{ image: 'own', command: ['llama-server', ...MODEL] }, [proxy], '127.0.0.1'],
    [{ image: 'own', command: ['llama-server', ...MODEL] }, [], undefined],
    [{ args: MODEL }, [proxy], undefined],
  ])('%j beside %j has the gate listen on %s', (container, others, listen) => {
    expect(gated(container, { others }).flags.listen).toBe(listen);
  });
});

describe('a router', () => {
  const presets = (folder) => [...MOVED, '--models-preset', `${folder}/presets.ini`];
  const args = ['--models-max', '2'];

  test('gets the presets that the gate writes, in a volume that only the gate may write to', () => {
    const { server, flags, mounts, spec, warnings } = gated(
      { args },
      { mounts: { '/models': [claim, { readOnly: true }] } },
    );
    expect([server.args, flags.store, warnings]).toEqual([[...args, ...presets('/models')], `${ROOT}/models`, []]);
    expect([mounts, server.volumeMounts[0].readOnly]).toEqual([[{ name: 'v0', mountPath: `${ROOT}/models` }], true]);
    expect(spec.securityContext).toEqual({ fsGroup: 65532, fsGroupChangePolicy: 'OnRootMismatch' });
  });

  test.each([
    [{}, { securityContext: { runAsUser: 0 } }, 65532],
    [{ args: ['--port', '80'] }, {}, 65532],
    [{}, { securityContext: { fsGroup: 0 } }, 0],
    [{ securityContext: { runAsUser: 1000 } }, {}, undefined],
    [{}, { mounts: { '/models': [{ emptyDir: {} }] } }, undefined],
  ])('%j in %j has fsGroup %s', (container, spec, group) => {
    expect(gated(container, spec).spec.securityContext?.fsGroup).toBe(group);
  });

  const two = { '/a': [claim], '/b': [claim] };
  test.each([
    [{ args: ['--models-dir', '/b/c/'] }, { mounts: two }, '/b/c', []],
    [{ args: ['--models-dir', '/b'] }, { mounts: two, annotations: { 'gate-store': '/a' } }, '/a', []],
    [{ args }, { mounts: { '/tmp': [{ emptyDir: {} }], '/a': [claim], '/b': [{ configMap: {} }] } }, '/a', []],
    [{ args: ['--models-dir', '/a'] }, { mounts: { '/a': [{ image: {} }] } }, '/var/lib/modelpin/models', ['again']],
    [{ args }, { mounts: {} }, '/var/lib/modelpin/models', ['downloads them again']],
    [{ args }, { mounts: { '/a': [{ hostPath: {} }] } }, '/a', ['let that user write']],
    [{ args: ['--models-preset', '/b/presets.ini'] }, { mounts: two }, '/b', ['presetOptions']],
  ])('%j in %j keeps its models in %s', (container, spec, folder, texts) => {
    const { server, flags, mounts, warnings } = gated(container, spec);
    expect([flags.store, server.args.filter((arg) => arg.endsWith('.ini'))]).toEqual([
      ROOT + folder,
      [`${folder}/presets.ini`],
    ]);
    expect(
      mounts.filter(({ readOnly }) => !readOnly).map(({ mountPath }) => flags.store.startsWith(mountPath)),
    ).toEqual([true]);
    expect(warnings).toEqual(texts.map((text) => expect.stringContaining(text)));
  });

  test('envFrom may hide a model, so the annotation settles it', () => {
    const container = {
      envFrom,
      env: env({ LLAMA_ARG_HOST: '0.0.0.0', LLAMA_ARG_PORT: '8080', LLAMA_ARG_CTX_SIZE: '9' }),
    };
    const unsettled = gated(container);
    expect([unsettled.flags.store, unsettled.warnings]).toEqual([undefined, [expect.stringContaining('gate-store')]]);
    expect(gated(container, { annotations: { 'gate-store': 'none' } }).warnings).toEqual([]);
    const { variables, flags } = gated(container, { annotations: { 'gate-store': '/models' } });
    expect([variables.LLAMA_ARG_MODELS_PRESET, flags.store]).toEqual(['/models/presets.ini', `${ROOT}/models`]);
  });
});

const SWAP = 'ghcr.io/mostlygeek/llama-swap';
test.each([
  ['cuda', undefined, '8080', '-listen 127.0.0.1:21434'],
  ['cuda', '--listen :9292 -watch-config', '9292', '--listen 127.0.0.1:21434 -watch-config'],
  ['cuda', '-listen=0.0.0.0:9292', '9292', '-listen=127.0.0.1:21434'],
  [
    'unified-cuda',
    undefined,
    '8080',
    '-config /etc/llama-swap/config/config.yaml -watch-config -listen 127.0.0.1:21434',
  ],
])('llama-swap:%s with %s leaves port %s, and keeps its servers on loopback', (tag, given, port, moved) => {
  const { server, variables, flags, line, warnings } = gated({
    image: `${SWAP}:${tag}`,
    ...(given && { args: words(given) }),
  });
  expect([server.args, variables, line, warnings]).toEqual([
    words(moved),
    { LLAMA_ARG_HOST: '127.0.0.1' },
    undefined,
    [],
  ]);
  expect([flags.protocol, flags.port, flags.store]).toEqual(['LlamaServer', port, undefined]);
});

test("a client is no server, and Ollama stays Ollama with llama-server's variables or beside one", () => {
  const others = [{ name: 'wait', image: 'curl', ...script('curl http://llama-server; nc -z llama-server 80') }];
  expect(gated({ args: MODEL }, { others }).flags.protocol).toBe('LlamaServer');
  const ollama = { image: 'ollama/ollama', env: env({ LLAMA_ARG_FIT: 'off', OLLAMA_MODELS: '/models' }) };
  expect(gated(ollama).flags.protocol).toBeUndefined();
  const both = gated(ollama, { others: [{ ...llama, name: 'second' }] });
  expect([both.flags.protocol, both.warnings]).toEqual([undefined, [expect.stringContaining('gate-container')]]);
  const named = { annotations: { 'gate-container': 'llama' }, others: [{ ...ollama, name: 'second' }] };
  expect(gated({ image: 'own', args: MODEL }, named).flags.protocol).toBe('LlamaServer');
});

test.each([
  [{ args: MODEL, livenessProbe: { tcpSocket: { port: 8080 } } }, "llama-server's livenessProbe only opens"],
  [{ args: MODEL, readinessProbe: { httpGet: { port: 8080, path: '/props' } } }, 'use /health'],
  [{ args: [...MODEL, '--chat-template-file', 'a.jinja'] }, 'cannot check the template'],
  [{ args: [...MODEL, '--host', '::'], envFrom }, 'so the gate takes 8080'],
  [{ args: MODEL, env: env({ LLAMA_ARG_HOST: hidden }) }, 'every address'],
  [{ command: ['/start.sh'], env: env({ LLAMA_ARG_MODEL: '/models/a.gguf' }) }, 'must give no --host'],
])('%j draws a warning', (container, text) => {
  expect(gated(container).warnings).toEqual([expect.stringContaining(text)]);
});

test.each([
  [{ args: [...MODEL, '--api-key', 'hunter2'] }, {}, 'gate.callers to Authenticated'],
  [{ args: [...MODEL, '--api_key_file', '/keys'] }, {}, 'gate-keys'],
  [{ args: MODEL, env: env({ LLAMA_API_KEY: hidden }) }, {}, 'LLAMA_API_KEY'],
  [{ args: [...MODEL, '--ssl-key-file', '/a'] }, {}, 'gate-tls'],
  [{ args: [...MODEL, '--api-prefix', '/a'] }, {}, 'take the prefix off'],
  [{ args: [...MODEL, '--host', '/a/b.sock'] }, {}, 'Unix socket'],
  [{ args: MODEL, env: env({ LLAMA_ARG_PORT: 'tcp://10.0.0.1:80' }) }, {}, 'no number'],
  [{ args: MODEL, env: env({ LLAMA_ARG_PORT: hidden }) }, {}, 'gate-port'],
  [script('llama-server -m /models/a.gguf --port 8080'), {}, 'sets --port in a script'],
  [script('A="--api-key hunter2"; llama-server $A'), {}, 'sets --api-key in a script'],
  [script('LLAMA_ARG_HOST=:: llama-server'), {}, 'sets LLAMA_ARG_HOST in a script'],
  [{ args: ['-m', '/opt/a.gguf'] }, {}, 'on no volume'],
  [{ args: MODEL }, { mounts: { '/models': [{ secret: {} }] } }, 'on no volume'],
  [{ image: 'own', command: ['llama-server', '-m', 'a.gguf'] }, {}, 'set workingDir'],
  [{ ...script('cd /other; llama-server -m a.gguf'), workingDir: '/models' }, {}, 'the whole path'],
  [{ args: MODEL }, { others: [{ ...llama, name: 'second' }] }, 'gate-container to llama or second'],
  [{ image: 'ghcr.io/ggml-org/llama.cpp:light' }, {}, 'no container seems'],
  [{ args: ['-c', '4096'] }, {}, 'context.tokens'],
  [{ args: ['-np', '2'] }, {}, 'presetOptions'],
  [{ args: ['--embeddings'] }, {}, 'for each model'],
  [{ env: env({ LLAMA_ARG_MMPROJ: '/models/p.gguf' }) }, {}, 'lock it'],
  [{ args: ['--models-preset', '/models/mine.ini'] }, {}, 'presetOptions'],
  [{}, { mounts: { '/models': [claim], '/models/presets.ini': [{ configMap: {} }] } }, 'presetOptions'],
  [{}, { mounts: { '/a': [claim], '/b': [claim] } }, 'gate-store to /a or /b'],
  [{}, { annotations: { 'gate-store': '/other' } }, 'no volume that can be written'],
  [{ image: SWAP, args: ['-tls-cert-file=/a'] }, {}, 'gate-tls'],
  [{ image: SWAP, ...script('exec llama-swap') }, {}, 'no shell'],
])('%j in %j is denied with what to do', (container, spec, advice) => {
  const injection = injectPod(pod(container, spec), settings);
  expect(injection).toEqual({ outcome: 'denied', reason: expect.stringContaining(advice) });
  expect(injection.reason).not.toContain('hunter2');
});
