// Gates before real llama-servers.

import { hash } from 'node:crypto';
import { renameSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { onTestFinished } from 'vitest';
import { writeLock } from '../../core/llama/lock.ts';
import { RegistryClient } from '../../delivery/registry/client.ts';
import { awaitStop } from '../../scripts/lab/children.ts';
import { createLlamaServer } from '../../scripts/lab/llama-server.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from './gate.ts';
import { startHub } from './scripted-hub.ts';
import { startProxy } from './sidecar.ts';

export const LLAMA_BACKEND = { protocol: 'LlamaServer', gate: {} };

/** `roles` maps each role to its files by name. A Buffer alone is the weights. */
export function lockOf(roles) {
  const byRole = Buffer.isBuffer(roles) ? { weights: { 'model.gguf': roles } } : roles;
  const files = Object.entries(byRole).flatMap(([role, named]) =>
    Object.entries(named).map(([name, bytes]) => ({
      role,
      name: basename(name),
      size: bytes.length,
      digest: hash('sha256', bytes),
    })),
  );
  return writeLock(files);
}

/** A pin on the first of these locks, which accepts the others too. */
export function pinOf(locks, { delivery, ...spec } = {}) {
  const [first, ...others] = [locks].flat();
  const manifests = [first, ...others].map(({ text }) => text);
  return {
    digest: first.digest,
    alsoAccept: others.map(({ digest }) => digest),
    ...spec,
    delivery: { manifests, ...delivery },
  };
}

/** The resources of a gate's table. */
function llamaResources(models, { backend, gate } = {}) {
  return { backend: { ...LLAMA_BACKEND, ...backend }, gate, models: [models].flat() };
}

export async function startLlamaGate(url, models, { backend, gate: policy, llama = {}, ...options } = {}) {
  const gate = await startGateOn(url, llamaResources(models, { backend, gate: policy }), { llama, ...options });
  const report = async () => (await gate.call('/modelpin/delivery', undefined, options.as)).body;
  return {
    ...gate,
    report,
    pin: (next, more) => gate.load(llamaResources(next, { backend, gate: policy, ...more })),
    /** Resolves with the first pin's report, once that has this state, or this reason for failing. */
    reaches: (wanted, digest) =>
      waitFor(
        wanted,
        async () => {
          const [pin] = (await report()).pins;
          if ([pin?.state, pin?.error?.reason].includes(wanted) && (!digest || pin.digest === digest)) return pin;
          throw new Error(JSON.stringify(pin));
        },
        50_000,
      ),
  };
}

/** A gate and then its server, as in a pod. `server` is for createLlamaServer. */
export async function startGated({ server: given, lock = lockOf(given.gguf), pin, ...options }) {
  const server = await createLlamaServer(given);
  onTestFinished(server.stop);
  const gate = await startLlamaGate(server.url, pinOf(lock, pin), options);
  await server.start();
  return { server, gate, lock };
}

/** A sidecar whose one backend is this gate. */
export function startSidecarBefore(gate, models, backend) {
  return startProxy({ backends: { gpu: { url: gate.url, ...LLAMA_BACKEND, ...backend } }, models: [models].flat() });
}

/** A router with an empty store, and a hub to fill it from. `publish` gives a lock with its `repository`. */
export async function createRouter({ args = [], ...rest } = {}) {
  const hub = await startHub();
  onTestFinished(() => hub.stop());
  const server = await createLlamaServer({ args: ['--models-preset', 'presets.ini', ...args], ...rest });
  onTestFinished(server.stop);
  const registry = new RegistryClient({ hub: { endpoint: hub.url } });
  function publish(roles) {
    const files = Buffer.isBuffer(roles) ? { 'model.gguf': roles } : Object.assign({}, ...Object.values(roles));
    return { ...lockOf(roles), repository: hub.commit('org/tiny', files) };
  }
  const pin = (locks, { delivery, ...spec } = {}) =>
    pinOf(locks, {
      ...spec,
      delivery: { repositories: [locks].flat().flatMap(({ repository }) => repository ?? []), ...delivery },
    });
  const startGate = (models, options) =>
    startLlamaGate(server.url, models, { store: server.dir, registry, ...options });
  async function start(models, options) {
    const gate = await startGate(models, options);
    await server.start();
    return gate;
  }
  return { hub, server, publish, pin, start, startGate };
}

export function renameOver(path, bytes) {
  writeFileSync(`${path}.new`, bytes);
  renameSync(`${path}.new`, path);
}

/** The same request gives the same text from the same weights. */
export const GREEDY = { options: { temperature: 0, num_predict: 12 } };

/** Opens a long stream, and resolves once its first line has come. `rest` gives its last line. */
export async function openStream(client, body) {
  const messages = [{ role: 'user', content: 'hello' }];
  const response = await client.open('/api/chat', { model: 'tiny', messages, options: { num_predict: 3000 }, ...body });
  const chunks = response.body[Symbol.asyncIterator]();
  let text = String((await chunks.next()).value);
  async function rest() {
    for await (const chunk of chunks) text += chunk;
    return JSON.parse(text.trim().split('\n').at(-1));
  }
  return { status: response.statusCode, rest, cancel: () => response.body.destroy() };
}

/** Runs `work` while the process is stopped, so that it falls within an answer however fast that is. */
export async function whileStopped(pid, work) {
  process.kill(-pid, 'SIGSTOP');
  awaitStop(pid);
  try {
    return await work();
  } finally {
    process.kill(-pid, 'SIGCONT');
  }
}
