// What the gate of release 0.2 left on a server still counts: its names in Ollama, and the hashes that it remembered.

import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../scripts/launcher/paths.js';
import { modelYaml } from '../support/manifests.ts';
import { modelpin } from '../support/public-interface/commands.ts';
import { MODELS, namesOf, reported, startServers, storeFiles, tableOn } from '../support/public-interface/delivery.ts';
import { RELEASE_0_2 as release } from '../support/public-interface/release.ts';
import { startGate, WITH_KEY } from '../support/public-interface/traffic.ts';
import { scratch } from '../support/serve.ts';
import { clientOf } from '../support/sidecar.ts';

const { earlier, current, own, next } = MODELS;
const STORE = release.recorded('store');
const TAG = 'locked:latest';

const ask = (gate) => gate.generate({ model: 'locked', options: { num_predict: 4 } }, WITH_KEY);
const answeredBy = ({ digest }) => ({
  status: 200,
  body: { inference_provenance: { model_digest: digest, verified: 'weights' } },
});
const secondNames = async (ollama) =>
  Object.fromEntries(Object.entries(await namesOf(ollama)).filter(([name]) => name.startsWith('modelpin.invalid/')));

function gateOn({ ollama, repository }, table, state = scratch().path) {
  return startGate(ROOT, table, ollama, { repository, flags: [`--store=${ollama.store}`, `--state-dir=${state}`] });
}

/** A restart is when Ollama removes the blobs that no name holds. */
async function expectNothingLost(ollama, names) {
  await ollama.restart();
  expect(await namesOf(ollama)).toMatchObject(names);
  const blobs = [earlier, current, own].flatMap((model) => model.blobs.map(({ digest }) => `blobs/sha256-${digest}`));
  expect(Object.keys(storeFiles(ollama))).toEqual(expect.arrayContaining(blobs));
}

test('a gate repairs and reverts from its second names with an empty registry, and loses none', async () => {
  const servers = await startServers(STORE);
  const { ollama } = servers;
  const names = await secondNames(ollama);
  expect(Object.values(names).sort()).toEqual([earlier, current, own].map(({ digest }) => digest).sort());
  await clientOf(ollama.url).call('/api/delete', { model: TAG }, { method: 'DELETE' });

  const gate = await gateOn(servers, release.recorded('gates/stored'));
  await reported(gate, current, 'Converged');
  expect(await ask(gate)).toMatchObject(answeredBy(current));
  const listed = (await gate.call('/api/tags', undefined, WITH_KEY)).body.models;
  expect(listed.map(({ name }) => name)).toEqual([TAG]);

  gate.load(tableOn(release, earlier));
  const { kept } = await reported(gate, earlier, 'Converged');
  expect(await ask(gate)).toMatchObject(answeredBy(earlier));
  expect(kept.map(({ digest }) => digest).sort()).toEqual([current.digest, own.digest].sort());
  await gate.stop();
  await expectNothingLost(ollama, { ...names, [TAG]: earlier.digest });
});

test('a gate ends its unfinished download with the one blob that was missing', async () => {
  const servers = await startServers(STORE);
  const { ollama, registry } = servers;
  const names = await secondNames(ollama);
  const unfinished = async () => Object.keys(await namesOf(ollama)).filter((name) => name.startsWith('127.0.0.1:'));
  expect(await unfinished()).toHaveLength(1);
  await registry.pushBlob(next.contents.at(-1));

  const gate = await gateOn(servers, tableOn(release, next, current));
  await reported(gate, next, 'Converged');
  expect(await ask(gate)).toMatchObject(answeredBy(next));
  await expect.poll(unfinished, { timeout: 30_000 }).toEqual([]);
  await gate.stop();
  await expectNothingLost(ollama, { ...names, [TAG]: next.digest });
});

test('sync reverts from its second names with no repository, and loses none', async () => {
  const { ollama } = await startServers(STORE);
  const names = await secondNames(ollama);
  const delivery = JSON.stringify({ manifests: [earlier.text], keep: 0 });
  const pin = modelYaml('locked', { model: 'locked', digest: `sha256:${earlier.digest}`, delivery });
  const file = scratch().write('pin.yaml', pin);
  const result = await modelpin(ROOT, 'sync', '-f', file, `--url=${ollama.url}`, `--store=${ollama.store}`);
  expect(result).toMatchObject({ code: 0 });
  await expectNothingLost(ollama, { ...names, [TAG]: earlier.digest });
});

test('its remembered hashes serve whole weights, and do not vouch for weights that have changed since', async () => {
  const servers = await startServers(STORE);
  const pathOf = (digest) => join(servers.ollama.store, 'blobs', `sha256-${digest}`);
  // A stamp is a file's inode, size, mtime and ctime, so it has to be taken anew for a copy.
  const restamped = release.recorded('hashes').map((entry) => {
    const { ino, size, mtimeNs, ctimeNs } = statSync(pathOf(entry.digest), { bigint: true });
    return { ...entry, stamp: [ino, size, mtimeNs, ctimeNs].join(':') };
  });
  expect(restamped).toContainEqual(expect.objectContaining({ digest: current.weights, hash: current.weights }));

  async function askWith(hashes) {
    const state = scratch();
    state.write('hashes.json', JSON.stringify(hashes));
    const gate = await gateOn(servers, tableOn(release, current), state.path);
    const answer = await ask(gate);
    await gate.stop();
    return answer;
  }
  expect(await askWith(release.recorded('hashes'))).toMatchObject(answeredBy(current));
  expect(await askWith(restamped)).toMatchObject(answeredBy(current));

  const bytes = readFileSync(pathOf(current.weights));
  bytes[bytes.length - 1] ^= 1;
  writeFileSync(pathOf(current.weights), bytes, { flag: 'r+' });
  expect(await askWith(restamped)).toMatchObject({ status: 503, code: 'pin_mismatch' });
});
