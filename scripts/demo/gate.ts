import assert from 'node:assert/strict';
import { rename, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { request } from 'undici';
import { blobPath } from '../../core/store/manifest-file.ts';
import { lookUp } from '../../core/store/manifests.ts';
import { tempDir } from '../lab/cleanup.ts';
import { tinyGguf } from '../lab/gguf.ts';
import type { Ollama } from '../lab/ollama.ts';
import { freePort } from '../lab/ports.ts';
import { ask, QUESTION } from './ask.ts';
import { type Environment, MODEL, startGate } from './environment.ts';
import { heading, say, transcript, wrap } from './print.ts';
import { wipedServer } from './wipe.ts';

export async function gatedServer(environment: Environment): Promise<void> {
  const { standby, manifests } = environment;
  heading("5. A gate on the server's side");
  await standby.restart();
  const file = join(tempDir('pins').path, 'pins.yaml');
  await writeFile(file, manifests);
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  await startGate(port, ['-f', file, '--backend=standby', `--upstream=${standby.url}`, `--store=${standby.store}`]);
  say(
    `standby is back, behind a gate. In a cluster, one label on Ollama's pod puts it on Ollama's own port. A caller with no sidecar gets a pinned answer:`,
  );
  assert.equal((await ask(url, QUESTION)).inference_provenance?.verified, 'weights');

  say('It cannot delete the model:');
  const { statusCode, body } = await request(`${url}/api/delete`, {
    method: 'DELETE',
    body: JSON.stringify({ model: MODEL }),
    reset: true,
  });
  transcript(`DELETE ${url}/api/delete  ${MODEL}`, wrap(`${statusCode} ${(await body.text()).trim()}`));
  assert.equal(statusCode, 403);

  const digest = await standby.digest(MODEL);
  const weights = weightsFile(standby);
  await rename(weights, `${weights}.kept`);
  await writeFile(weights, tinyGguf({ seed: 2 }));
  assert.equal(await standby.digest(MODEL), digest);
  say('Its weights file has been overwritten, and Ollama still lists the pinned digest. The gate hashes the file:');
  assert.equal((await ask(url, QUESTION)).code, 'pin_mismatch');
  await rename(`${weights}.kept`, weights);
  await wipedServer(environment, { url, file });
}

function weightsFile({ store }: Ollama): string {
  const layers = lookUp(store, MODEL).manifests[0]?.layers ?? [];
  const layer = layers.find(({ mediaType }) => mediaType.endsWith('.model'));
  assert.ok(layer);
  return blobPath(store, layer.digest);
}
