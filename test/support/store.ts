// Changes to an Ollama's store behind its back.
import { hash } from 'node:crypto';
import { lstatSync, readdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { isAtLeast } from '../../scripts/lab/ollama-versions.ts';

const folderOf = (version) => (isAtLeast(version, '0.40') ? 'manifests-v2/ollama.com' : 'manifests/registry.ollama.ai');

export const manifestPath = ({ store, version }, name) => join(store, folderOf(version), 'library', name, 'latest');

/** From the manifest, since Ollama may rewrite the GGUF that a model is created from. */
export function weightsPath(ollama, name) {
  const { layers } = JSON.parse(readFileSync(manifestPath(ollama, name), 'utf8'));
  const { digest } = layers.find(({ mediaType }) => mediaType.endsWith('.model'));
  return join(ollama.store, 'blobs', digest.replace(':', '-'));
}

/** With no truncation, which would crash a runner that has the file mapped. */
export function overwrite(path, bytes) {
  writeFileSync(path, bytes, { flag: 'r+' });
}

/** As a new file. A runner that has the old one open goes on with that. */
export function replace({ store }, path, bytes) {
  writeFileSync(join(store, 'next'), bytes);
  renameSync(join(store, 'next'), path);
}

/** What this returns moves the very same file back, so that even its time in Ollama's list is as it was. */
export function swap(ollama, path, bytes) {
  const aside = join(ollama.store, `aside-${hash('sha256', path)}`);
  renameSync(path, aside);
  replace(ollama, path, bytes);
  return () => renameSync(aside, path);
}

/** Every file in a store, and when it last changed. Folders come and go when a store is proved. */
export const filesOf = ({ store }) =>
  readdirSync(store, { recursive: true }).flatMap((path) => {
    const entry = lstatSync(join(store, path), { bigint: true });
    return entry.isDirectory() ? [] : [[path, entry.ctimeNs]];
  });
