// Records the store of an Ollama from 0.40 on, with its lists, for test/integration/recorded-stores.test.ts.
import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { versionName } from '../../delivery/ollama/names.ts';
import { OllamaAdmin } from '../../delivery/ollama/ollama-admin.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { callOllama } from '../../scripts/lab/ollama-api.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { convertibleModel } from './convertible-model.ts';
import { libraryModel } from './library-model.ts';

const MAX_TEXT_BYTES = 4096;
const ollama = await startOllama();
const admin = new OllamaAdmin(new OllamaClient(ollama.url));

async function install({ blobs, contents, text }, ...names) {
  for (const [index, { digest }] of blobs.entries()) await admin.upload(digest, contents[index]);
  const pulled = await admin.putManifest('library/pulled:latest', text, () => {});
  for (const name of names) await admin.copy(pulled, name);
  await admin.remove(pulled);
}

await install(libraryModel(1), 'tiny', 'localhost:5000/team/tiny:v1');
await install(libraryModel(2), 'other');
await callOllama(ollama.url, '/api/create', { model: 'listed', list: ['other'], stream: false });

// As an older Ollama leaves it: one name that has only the older layout, and one whose copy there is out of date.
const third = libraryModel(3);
await install(third, 'third');
for (const name of ['old', 'tiny']) {
  const path = join(ollama.store, 'manifests/registry.ollama.ai/library', name, 'latest');
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, third.text);
}

const convertible = convertibleModel();
const converted = versionName('llama3', convertible.digest, 'delivered');
await install(convertible, converted);
await callOllama(ollama.url, '/api/generate', { model: converted, prompt: 'Hi', options: { num_predict: 1 } });
await waitFor('the conversion', async () => (await admin.tags()).get(converted).length > 1);

const files = readdirSync(ollama.store, { recursive: true }).flatMap((path) => {
  const [full, entry] = [join(ollama.store, path), lstatSync(join(ollama.store, path))];
  if (entry.isSymbolicLink()) return [[path, { link: readlinkSync(full) }]];
  if (entry.isDirectory()) return [];
  return [[path, entry.size > MAX_TEXT_BYTES ? { bytes: entry.size } : { text: readFileSync(full, 'utf8') }]];
});
const recording = {
  convertible: convertible.text,
  tags: JSON.parse(await callOllama(ollama.url, '/api/tags')).models,
  files: Object.fromEntries(files.sort(([a], [b]) => a.localeCompare(b))),
};
admin.close();
await ollama.stop();

const file = join(ROOT, 'test/fixtures/stores', `${ollama.version}.json`);
mkdirSync(dirname(file), { recursive: true });
writeFileSync(file, `${JSON.stringify(recording, null, 2)}\n`);
console.log(`Recorded ${files.length} files in ${file}`);
