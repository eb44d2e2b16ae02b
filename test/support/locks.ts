import { hash } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { writeLock } from '../../core/llama/lock.ts';
import { RegistryClient } from '../../delivery/registry/client.ts';
import { encodeGguf, str, u32 } from '../../scripts/lab/gguf-format.ts';
import { startHub } from './scripted-hub.ts';

/** Of `{name: contents}`. They are the weights, except that a name ending in .jinja is the template. */
export const lockOf = (files) =>
  writeLock(
    Object.entries(files).map(([name, contents]) => ({
      role: name.endsWith('.jinja') ? 'template' : 'weights',
      name,
      size: Buffer.byteLength(contents),
      digest: hash('sha256', contents),
    })),
  );

/** A GGUF file that has a header and nothing to load. `label` gives it a hash of its own. */
export function headerOnly(label, metadata = {}, tensors = []) {
  const all = { 'general.architecture': 'llama', 'general.name': label, 'llama.context_length': 16384, ...metadata };
  const typed = (value) => (typeof value === 'object' ? value : typeof value === 'number' ? u32(value) : str(value));
  const values = Object.fromEntries(Object.entries(all).map(([key, value]) => [key, typed(value)]));
  return encodeGguf(
    values,
    tensors.map((name) => ({ name, rows: [[1]] })),
  );
}

export const projectorOf = (label) => headerOnly(label, { 'general.architecture': 'clip' });

/** By their paths. */
export const shardsNamed = (stem, count, label = '') =>
  Object.fromEntries(
    Array.from({ length: count }, (_, at) => [
      `${stem}-0000${at + 1}-of-0000${count}.gguf`,
      headerOnly(label, { 'split.no': at, 'split.count': count }),
    ]),
  );

/** A scripted hub until the test ends, and a client of it. */
export async function hubAndClient(settings) {
  const hub = await startHub(settings);
  onTestFinished(hub.stop);
  const connect = () => new RegistryClient({ hub: { endpoint: hub.url, token: hub.token } });
  return { hub, registry: connect(), connect };
}
