import assert from 'node:assert/strict';
import { copyFile, rename, writeFile } from 'node:fs/promises';
import { request } from 'undici';
import { chatGguf } from '../lab/gguf.ts';
import { createLlamaServer } from '../lab/llama-server.ts';
import { freePort } from '../lab/ports.ts';
import { run } from '../lab/process.ts';
import { trainedGguf } from '../lab/trained-model.ts';
import { waitFor } from '../lab/wait.ts';
import { ask, QUESTION } from './ask.ts';
import { type Environment, LLAMA_MODEL, MAIN, startGate, WINDOW } from './environment.ts';
import { heading, say, transcript } from './print.ts';

export async function lockedFile({ kubernetes, sidecarUrl, trained }: Environment): Promise<void> {
  heading('7. The same for llama-server');
  const server = await createLlamaServer({ args: ['--model', 'model.gguf'], window: WINDOW });
  const [weights, kept, file] = [server.path(), server.path('kept.gguf'), server.path('pins.yaml')];
  await (trained ? copyFile(await trainedGguf(), weights) : writeFile(weights, chatGguf()));

  say('llama-server has no digests, so modelpin locks its files. They may also be on Hugging Face, as hf://ORG/REPO.');
  const port = await freePort();
  const command = `pin ${LLAMA_MODEL} --weights model.gguf --context ${WINDOW} --url 127.0.0.1:${port} --backend-name llama`;
  const pin = await run(process.execPath, [MAIN, ...command.split(' ')], { cwd: server.dir });
  assert.equal(pin.code, 0, pin.stderr);
  transcript(`modelpin ${command}`, pin.stdout.replace(/^( +)"schemaVersion".*?(?=^ +"layers")/ms, '$1…\n'));
  await writeFile(file, pin.stdout);
  await kubernetes.apply(pin.stdout);
  await startGate(port, ['-f', file, `--upstream=${server.url}`]);
  await server.start();
  await untilServed(sidecarUrl);

  say("That is applied, and llama-server runs behind a gate. The same sidecar answers Ollama's API from it:");
  const { inference_provenance: source } = await ask(sidecarUrl, QUESTION, LLAMA_MODEL);
  assert.deepEqual([source?.backend, source?.verified], ['llama', 'weights']);

  await rename(weights, kept);
  await writeFile(weights, chatGguf({ seed: 2 }));
  await server.restart();
  say('Another file takes its name, as after a download of a newer main. llama-server restarts, and loads it:');
  assert.equal((await ask(sidecarUrl, QUESTION, LLAMA_MODEL)).code, 'pin_mismatch');

  await rename(kept, weights);
  await server.restart();
  await untilServed(sidecarUrl);
  say('With the locked file back, and one more restart, it is served again.');
}

async function untilServed(sidecarUrl: string): Promise<void> {
  await waitFor(`the sidecar to serve ${LLAMA_MODEL}`, async () => {
    const { statusCode, body } = await request(`${sidecarUrl}/health?model=${LLAMA_MODEL}`);
    assert.equal(statusCode, 200, await body.text());
    return true;
  });
}
