import { hash, randomBytes } from 'node:crypto';
import { request } from 'undici';
import { MANIFEST_TYPE, parseManifest } from '../../core/registry/manifest.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';

const CONFIG = { model_format: 'gguf', model_family: 'llama', architecture: 'amd64', os: 'linux' };

/**
 * A tiny model as a registry holds it, made with no Ollama. `padding` bytes after its tensors make it as large as
 * wanted. Gives the parsed manifest, and `contents`: the bytes of each of its `blobs`. `layers` are more, as
 * `[type, bytes]`.
 */
export function libraryModel(seed, padding = 0, { gguf = tinyGguf({ seed }), requires, layers: more = [] } = {}) {
  const parts = [
    [
      'docker.container.image.v1+json',
      Buffer.from(JSON.stringify({ ...CONFIG, model_type: `seed ${seed}`, requires })),
    ],
    ['ollama.image.model', Buffer.concat([gguf, Buffer.alloc(padding, randomBytes(65_537))])],
    ['ollama.image.params', Buffer.from('{"num_thread":1}')],
    ...more.map(([type, bytes]) => [`ollama.image.${type}`, Buffer.from(bytes)]),
  ];
  const [config, ...layers] = parts.map(([type, bytes]) => ({
    mediaType: `application/vnd.${type}`,
    digest: `sha256:${hash('sha256', bytes)}`,
    size: bytes.length,
  }));
  const manifest = parseManifest(JSON.stringify({ schemaVersion: 2, mediaType: MANIFEST_TYPE, config, layers }));
  return { ...manifest, weights: manifest.blobs[1].digest, contents: parts.map(([, bytes]) => bytes) };
}

/** Puts it in the lab's registry, where every repository has every blob. */
export async function stocked(registry, model) {
  for (const bytes of model.contents) await registry.pushBlob(bytes);
  return model;
}

/** As safetensors models have, with a layer for each tensor. */
export const withLayers = (count) =>
  libraryModel(1, 0, {
    layers: Array.from({ length: count }, (_, index) => ['tensor', `tensor ${index} `.repeat(50)]),
  });

/** Uploads it to a registry that asks for no login. `repository` is as `models/chat`. */
export async function pushModel(url, repository, tag, { text, blobs, contents }) {
  async function send(method, path, body, type) {
    const options = { method, body, headers: { 'content-type': type }, reset: true };
    const response = await request(`${url}/v2/${repository}/${path}`, options);
    const answer = await response.body.text();
    if (response.statusCode !== 201) throw new Error(`${method} ${path} answered ${response.statusCode}: ${answer}`);
  }
  for (const [index, { digest }] of blobs.entries()) {
    await send('POST', `blobs/uploads/?digest=sha256:${digest}`, contents[index], 'application/octet-stream');
  }
  await send('PUT', `manifests/${tag}`, text, MANIFEST_TYPE);
}
