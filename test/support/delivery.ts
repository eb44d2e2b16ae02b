// Models in a real registry, and what a gate that delivers them says and leaves behind.
import { mkdirSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { parseManifest } from '../../core/registry/manifest.ts';
import { originOf, ownerOf } from '../../delivery/ollama/names.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { modelpin } from './manifests.ts';
import { lockedYaml } from './registry.ts';
import { clientOf } from './sidecar.ts';

export const ASK = { options: { temperature: 0, num_predict: 8, num_ctx: 4096 } };

/** Makes a model on `origin` and pushes it as `models/tiny:latest`, which moves that tag. */
export async function publish(origin, registry, seed, settings = {}) {
  const name = `v${seed}`;
  await origin.create(name, { gguf: tinyGguf({ seed }), ...settings });
  const manifest = parseManifest(await registry.push(origin, name, 'models/tiny:latest'));
  const weights = manifest.blobs.toSorted((a, b) => b.size - a.size)[0];
  const { body } = await clientOf(origin.url).generate({ ...ASK, model: name });
  return { ...manifest, name, weights, answer: body.response };
}

/** A pin on the first version that also accepts the others. */
export function locked([version, ...earlier], delivery) {
  const manifests = [version, ...earlier].map(({ text }) => text);
  const alsoAccept = earlier.map(({ digest }) => digest);
  return { digest: version.digest, alsoAccept, delivery: { manifests, ...delivery } };
}

/** Runs `modelpin sync` for a pin `tiny` on the first of these versions. */
export function sync({ url }, versions, repositories, ...flags) {
  const manifests = versions.map(({ text }) => text);
  return modelpin(['sync', '-f', '-', '--url', url, ...flags], {
    input: lockedYaml('tiny', 'tiny', manifests, repositories),
  });
}

/** A gate under `Authenticated` has to know the key `secret`. */
export const reportsOf = async (gate) =>
  (await gate.call('/modelpin/delivery', undefined, { headers: { 'x-api-key': 'secret' } })).body.pins;

export async function reported(gate, holds, index = 0) {
  let last;
  const found = async () => {
    last = (await reportsOf(gate))[index];
    return last && holds(last);
  };
  await waitFor('the report', found).catch(() =>
    Promise.reject(new Error(`the report stayed ${JSON.stringify(last)}`)),
  );
  return last;
}

export const failed = (gate, reason) =>
  reported(gate, ({ state, error }) => state === 'Failed' && error.reason === reason);

export const converged = (gate, { digest }, index) =>
  reported(gate, (report) => report.state === 'Converged' && report.digest === digest, index);

/** The names that Ollama lists with their digests, the digests under delivery's own names, and the blobs' files. */
export async function contentsOf(ollama) {
  const { models } = (await clientOf(ollama.url).call('/api/tags')).body;
  const kindOf = ({ name }) => (originOf(name) === 'replaced' ? 'replaced' : ownerOf(name) ? 'own' : 'other');
  const { own = [], replaced = [], other = [] } = Object.groupBy(models, kindOf);
  // From Ollama 0.40 a manifest is a blob too, and a load leaves one more.
  const isLayer = (file) => !readFileSync(join(ollama.store, 'blobs', file), 'latin1').includes('"schemaVersion"');
  return {
    tags: Object.fromEntries(other.map(({ name, digest }) => [name, digest])),
    versions: own.map(({ digest }) => digest).sort(),
    replaced: replaced.map(({ digest }) => digest).sort(),
    blobs: readdirSync(join(ollama.store, 'blobs')).filter(isLayer).sort(),
  };
}

/** The contents of a server whose `tiny` is the first of these versions, and which has nothing else. */
export function exactly(...versions) {
  return {
    tags: { 'tiny:latest': versions[0].digest },
    versions: versions.map(({ digest }) => digest).sort(),
    replaced: [],
    blobs: [...new Set(versions.flatMap(({ blobs }) => blobs.map(({ digest }) => `sha256-${digest}`)))].sort(),
  };
}

export function wipe({ store }) {
  for (const folder of ['manifests', 'manifests-v2', 'blobs'])
    rmSync(join(store, folder), { recursive: true, force: true });
  // As Ollama does when it starts.
  mkdirSync(join(store, 'blobs'), { recursive: true });
}

export const blobPath = ({ store }, { digest }) => join(store, 'blobs', `sha256-${digest}`);

export const ready = async ({ adminPort }) =>
  (await clientOf(`http://127.0.0.1:${adminPort}`).call('/readyz/server')).body.status;

export async function expectAnswer(client, { answer, digest }) {
  const { status, body } = await client.generate(ASK);
  const inference_provenance = { model_digest: digest, verified: 'weights' };
  expect({ status, ...body }).toMatchObject({ status: 200, response: answer, inference_provenance });
}

/** The digests in a registry's log, from where it had this length. */
export const blobsAskedSince = (registry, length) =>
  registry
    .log()
    .slice(length)
    .match(/sha256:\w+/g);
