// An Ollama and its store in memory, for more cases than a real one has time for. real.ts replays some on a real one.
import { hash } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { storedManifest } from '../../../core/store/manifest-file.ts';
import { canonicalName } from '../../../core/table/model-name.ts';
import { parseObject } from '../../../core/util/json.ts';
import { DeliveryError } from '../../../delivery/error.ts';

export function simulatedServer() {
  const [names, blobs] = [new Map(), new Map()];
  let port = 1000;
  const isUsed = (digest) => [...names.values()].some(({ layers }) => layers.some((each) => each.digest === digest));
  const isListed = ({ text }) => {
    const config = JSON.parse(text).config?.digest.slice('sha256:'.length);
    return !config || parseObject(blobs.get(config)?.toString() ?? '');
  };

  const ollama = {
    async tags() {
      const listed = [...names].filter(([, manifest]) => isListed(manifest));
      return new Map(listed.map(([name, { digest }]) => [name, [{ name, digest, size: 1 }]]));
    },
    version: async () => '0.24.0',
    hasBlob: async (digest) => blobs.has(digest),
    async upload(digest, bytes) {
      if (blobs.has(digest)) return true;
      const content = Buffer.isBuffer(bytes) ? bytes : await buffer(bytes);
      const real = hash('sha256', content);
      if (!blobs.has(real)) blobs.set(real, content);
      return real === digest;
    },
    async putManifest(path, text, naming) {
      const [name, manifest] = [`127.0.0.1:${port++}/${path}`, storedManifest(Buffer.from(text))];
      naming(name);
      if (!manifest.layers.every(({ digest }) => blobs.has(digest))) throw new DeliveryError('OllamaError', 'no blob');
      names.set(name, manifest);
      return name;
    },
    async copy(source, destination) {
      const manifest = names.get(canonicalName(source));
      if (manifest) names.set(canonicalName(destination), manifest);
      return manifest !== undefined;
    },
    async remove(name) {
      const manifest = names.get(canonicalName(name));
      names.delete(canonicalName(name));
      for (const { digest } of manifest?.layers ?? []) if (!isUsed(digest)) blobs.delete(digest);
    },
    async trial(name) {
      const weights = names.get(canonicalName(name))?.layers.find(({ mediaType }) => mediaType.endsWith('.model'));
      if (!blobs.get(weights?.digest)?.includes('GGUF')) throw new DeliveryError('TrialFailed', 'no model file');
    },
    unload: async () => {},
  };

  const store = {
    proof: { check: async () => {} },
    isFree: (name) => !names.has(canonicalName(name)),
    has: (digest) => blobs.has(digest),
    stateOf: async (digest) =>
      blobs.has(digest) ? (hash('sha256', blobs.get(digest)) === digest ? 'sound' : 'corrupt') : 'absent',
    whyAbsent: () => new DeliveryError('StoreUnreadable', 'absent'),
    under: (name) => [names.get(canonicalName(name)) ?? []].flat(),
    usersOf: async (digest) =>
      [...names].flatMap(([name, manifest]) => (manifest.text.includes(digest) ? { name, manifests: [manifest] } : [])),
    async *read(digest, size) {
      yield blobs.get(digest).subarray(0, size);
    },
    freeBytes: async () => undefined,
    partialFiles: async () => [],
  };

  return {
    ollama,
    weightsOf: (seed) => Buffer.from(`GGUF ${seed}`),
    open: () => ({ store: () => store, close() {} }),
    names: () => new Map(names),
    blob: (digest) => blobs.get(digest),
    damage: (digest, bytes) => blobs.has(digest) && (bytes ? blobs.set(digest, bytes) : blobs.delete(digest)),
    restart() {
      for (const digest of blobs.keys()) if (!isUsed(digest)) blobs.delete(digest);
    },
  };
}
