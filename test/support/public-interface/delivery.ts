// What a built checkout's gate says and leaves behind when it delivers the pin `locked` to a real Ollama.
import { hash } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { onTestFinished } from 'vitest';
import { startOllama } from '../../../scripts/lab/ollama.ts';
import { startRegistry } from '../../../scripts/lab/registry.ts';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { libraryModel, stocked } from '../library-model.ts';
import { scratch } from '../serve.ts';
import { clientOf } from '../sidecar.ts';
import { shapeOf } from './facts.ts';
import { metricsOf, replay, startGate, WITH_KEY } from './traffic.ts';

/** `current` and `earlier` are those of resources.yaml. The last blob of `next` is larger than its weights. */
export const MODELS = {
  earlier: libraryModel(1),
  current: libraryModel(2),
  own: libraryModel(3),
  next: libraryModel(4, 0, { layers: [['license', 'MIT '.repeat(250_000)]] }),
};
const GENERATED = new Map(
  Object.values(MODELS).flatMap(({ contents }) => contents.map((bytes) => [blobPath(bytes), bytes])),
);

function blobPath(bytes) {
  return `blobs/sha256-${hash('sha256', bytes)}`;
}

/** A real Ollama and an empty registry. `files` are put in the store, as `storeFiles` gives them. */
export async function startServers(files) {
  // The layout of a store depends on the version.
  const [ollama, registry] = await Promise.all([startOllama({ version: '0.24.0' }), startRegistry()]);
  onTestFinished(() => Promise.all([ollama.stop(), registry.stop()]));
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(ollama.store, path)), { recursive: true });
    writeFileSync(join(ollama.store, path), text ?? GENERATED.get(path));
  }
  return { ollama, registry, repository: registry.repository('models/locked') };
}

/** The text of each file in a store, or null for a blob of one of MODELS. */
export function storeFiles({ store }) {
  const paths = readdirSync(store, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => relative(store, join(parentPath, name)));
  return Object.fromEntries(
    paths.sort().map((path) => [path, GENERATED.has(path) ? null : readFileSync(join(store, path), 'utf8')]),
  );
}

/** Each name that Ollama lists, with its digest. */
export async function namesOf({ url }) {
  const { models } = (await clientOf(url).call('/api/tags')).body;
  return Object.fromEntries(models.map(({ name, digest }) => [name, digest]));
}

/** The recorded table of the gate of `stored`, with its pin on the first of these versions. */
export function tableOn(release, ...versions) {
  const table = release.recorded('gates/stored');
  const [pin] = table.models;
  const digests = versions.map(({ digest }) => digest);
  pin.digest = digests[0];
  pin.targets[0].digests = digests;
  pin.delivery.manifests = versions.map(({ text }) => text);
  return { ...table, revision: hash('sha256', digests.join()).slice(0, 16) };
}

/** Waits until the gate reports this state of this version. */
export function reported(gate, { digest }, state) {
  return waitFor(`${digest} to be ${state}`, async () => {
    const [report] = (await gate.call('/modelpin/delivery', undefined, WITH_KEY)).body.pins;
    if (report?.digest === digest && report.state === state) return report;
    throw new Error(JSON.stringify(report));
  });
}

/**
 * A gate takes the name from a user's own model, rolls it to `current`, repairs a delete, and then fails to get the
 * last blob of `next`. Gives the facts of that, and the store and the hashes that are left.
 */
export async function deliveryTraffic(root, release) {
  const { earlier, current, own, next } = MODELS;
  const { ollama, registry, repository } = await startServers({
    'manifests/registry.ollama.ai/library/locked/latest': own.text,
    ...Object.fromEntries(own.contents.map((bytes) => [blobPath(bytes), null])),
  });
  for (const contents of [earlier.contents, current.contents, next.contents.slice(0, -1)]) {
    await stocked(registry, { contents });
  }
  const state = scratch().path;
  const flags = [`--store=${ollama.store}`, `--state-dir=${state}`];
  const gate = await startGate(root, tableOn(release, earlier), ollama, { repository, flags });
  await reported(gate, earlier, 'Converged');
  gate.load(release.recorded('gates/stored'));
  await reported(gate, current, 'Converged');
  await clientOf(ollama.url).call('/api/delete', { model: 'locked' }, { method: 'DELETE' });
  const http = await replay(gate, release.gateRequests.stored, { weights: current.weights });

  gate.load(tableOn(release, next, current, earlier));
  const failed = await reported(gate, next, 'Failed');
  http['a failed delivery'] = [...shapeOf(failed, 'report'), `reason ${failed.error.reason}`];
  const metrics = await metricsOf(gate);
  await gate.stop();
  const families = Object.entries(metrics).filter(([name]) => name.startsWith('modelpin_gate_delivery'));
  return { http, metrics: Object.fromEntries(families), store: storeFiles(ollama), state };
}
