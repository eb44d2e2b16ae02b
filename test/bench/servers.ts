import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { SIDECAR_ENVIRONMENT, sidecarNodeFlags } from '../../core/pod/node-flags.ts';
import { GATE_PROTOCOL } from '../../core/table/gate.ts';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startProcess } from '../../scripts/lab/process.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { gateTableText } from '../support/gate.ts';
import { DIGEST, tableText } from '../support/sidecar.ts';

export const STREAM_TOKENS = 10_000;

const head = { model: 'tiny:latest', created_at: '2026-01-01T00:00:00.000000000Z' };
const message = { role: 'assistant', content: 'The sky is blue because air scatters short waves the most.' };
const end = {
  done: true,
  done_reason: 'stop',
  total_duration: 9e6,
  prompt_eval_count: 200,
  eval_count: 12,
  eval_duration: 5e6,
};
const listing = (name) => ({
  name,
  model: name,
  modified_at: head.created_at,
  size: 1e9,
  digest: DIGEST,
  details: { format: 'gguf' },
});

const REPLIES = {
  '/api/version': { version: '0.24.0' },
  '/api/tags': { models: ['tiny:latest', 'second:latest', 'third:latest'].map(listing) },
  '/api/ps': { models: [] },
  '/api/show': { capabilities: ['completion'] },
  '/api/chat': { ...head, message, ...end },
  '/v1/chat/completions': {
    id: 'chatcmpl-1',
    object: 'chat.completion',
    created: 1,
    model: 'tiny',
    choices: [{ index: 0, message, finish_reason: 'stop' }],
    usage: { prompt_tokens: 200, completion_tokens: 12, total_tokens: 212 },
  },
};

/** Starts a program, on one core if one is named, and waits until it answers HTTP at all. */
export async function startPinned(core, port, [command, ...args], options) {
  const child =
    core === undefined
      ? startProcess(command, args, options)
      : startProcess('taskset', ['-c', `${core}`, command, ...args], options);
  const url = `http://127.0.0.1:${port}`;
  await waitFor(`${command} to listen`, async () => Boolean(await (await fetch(url)).arrayBuffer()), 120_000).catch(
    (error) => {
      throw new Error(`${error.message}\n${child.output()}`);
    },
  );
  return { ...child, url };
}

export async function startNginx(core, http, files = {}) {
  const [{ path }, port] = [tempDir('nginx'), await freePort()];
  const temporaries = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path tmp;`);
  const config = `${process.getuid() === 0 ? 'user root root;' : ''} daemon off; master_process off; pid nginx.pid;
    events { worker_connections 4096; }
    http { access_log off; keepalive_requests 1000000000; default_type application/json; ${temporaries.join(' ')}
      ${http(`listen 127.0.0.1:${port}; root ${path};`)} }`;
  for (const [name, text] of Object.entries({ 'nginx.conf': config, ...files })) writeFileSync(join(path, name), text);
  const nginx = join(dirname(toolPath('nginx')), '../sbin/nginx');
  return startPinned(core, port, [nginx, '-p', path, '-c', 'nginx.conf', '-e', 'stderr']);
}

/** What a gate adds to an answer. */
const GATE_HEADERS = {
  'Modelpin-Gate': GATE_PROTOCOL,
  'Modelpin-Digest': DIGEST,
  'Modelpin-Model': 'tiny',
  'Modelpin-Backend': 'gpu',
  'Modelpin-Runtime': '0.24.0',
};
const GATE_FIELDS = {
  inference_provenance: {
    model: 'tiny',
    model_digest: DIGEST,
    verified: 'weights',
    runtime: '0.24.0',
    options: { num_ctx: 4096, num_predict: 1024 },
  },
};

/**
 * A backend that costs next to nothing. If it streams, each token is a write of its own, as from a model. With `gate`,
 * it answers as a gate does.
 */
export function startStub(core, { streams = false, gate = false } = {}) {
  const replies = gate ? { ...REPLIES, '/api/chat': { ...REPLIES['/api/chat'], ...GATE_FIELDS } } : REPLIES;
  const headers = Object.entries(gate ? GATE_HEADERS : {}).map(([name, value]) => `add_header ${name} ${value};`);
  const line = (frame) => `${JSON.stringify({ ...head, ...frame })}\n`;
  const token = line({ message: { role: 'assistant', content: ' word' }, done: false });
  const locations = Object.entries(replies).map(([path, reply]) =>
    streams && path === '/api/chat'
      ? `location = ${path} { error_page 405 =200 /stream; return 405; }`
      : `location = ${path} { return 200 '${JSON.stringify(reply)}'; }`,
  );
  const piecemeal = `location = /stream { sendfile off; postpone_output 0; output_buffers 1 ${token.length}; }`;
  const stream = token.repeat(STREAM_TOKENS) + line({ message: { role: 'assistant', content: '' }, ...end });
  return startNginx(
    core,
    (site) => `server { ${site} ${headers.join(' ')} ${locations.join('\n')} ${piecemeal} location / { return 404; } }`,
    { stream },
  );
}

export function startPlainProxy(core, stub) {
  return startNginx(
    core,
    (site) => `upstream stub { server ${new URL(stub.url).host}; keepalive 64; keepalive_requests 1000000000; }
      server { ${site} location / { proxy_pass http://stub; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; } }`,
  );
}

/** A bundle, by default the shipped one, started as an injected container of `release` starts it. */
export async function sidecarCommand(
  resources,
  bundle = join(ROOT, 'dist/sidecar.js'),
  release = join(bundle, '../..'),
) {
  const own = await import(pathToFileURL(join(release, 'core/pod/node-flags.ts')).href);
  const [{ path }, port] = [tempDir('sidecar'), await freePort()];
  const table = join(path, 'table.json');
  writeFileSync(table, tableText(resources));
  const flags = [`--table=${table}`, `--port=${port}`, '--admin-port=0'];
  // In a pod, a front proxy listens on every address, and waits before it stops.
  if (bundle.endsWith('front-proxy.js')) flags.push('--listen=127.0.0.1', '--drain-delay=0s');
  const command = [process.execPath, ...own.sidecarNodeFlags(), bundle, ...flags];
  return { command, port, env: own.SIDECAR_ENVIRONMENT, log: join(path, 'log') };
}

export async function startSidecar(core, resources, bundle, release) {
  const { command, port, env, log } = await sidecarCommand(resources, bundle, release);
  return startPinned(core, port, loggingTo(log, command), { env });
}

/** The shipped gate before a server, with its store if it has one. Each of `callers` has its name as its key. */
export async function startGate(server, resources, callers = [], { core, parallel = 1, env } = {}) {
  const [{ path }, port] = [tempDir('gate'), await freePort()];
  const [table, keys, log] = ['table.json', 'keys', 'log'].map((name) => join(path, name));
  writeFileSync(table, gateTableText(resources));
  mkdirSync(keys);
  for (const name of callers) writeFileSync(join(keys, name), name);
  const listeners = ['--listen=127.0.0.1', `--port=${port}`, '--admin-port=0'];
  const flags = [`--table=${table}`, `--upstream=${server.url}`, `--keys-dir=${keys}`];
  if (parallel) flags.push(`--parallel=${parallel}`);
  flags.push(`--state-dir=${path}`, ...(server.store ? [`--store=${server.store}`] : []));
  const command = [process.execPath, ...sidecarNodeFlags(), join(ROOT, 'dist/gate.js'), ...listeners, ...flags];
  return {
    ...(await startPinned(core, port, loggingTo(log, command), { env: { ...SIDECAR_ENVIRONMENT, ...env } })),
    log,
  };
}

/** To a file, so that reading a log costs the benchmark nothing. */
export function loggingTo(file, command) {
  return ['sh', '-c', 'exec "$@" >"$0"', file, ...command];
}
