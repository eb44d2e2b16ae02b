import assert from 'node:assert/strict';
import { readdir, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { request } from 'undici';
import { DELIVERY_PATH, deliveryReport, type PinReport } from '../../core/table/delivery.ts';
import { startRegistry } from '../lab/registry.ts';
import { waitFor } from '../lab/wait.ts';
import { ask, QUESTION } from './ask.ts';
import { type Environment, IMPOSTOR, MODEL } from './environment.ts';
import { heading, say, transcript } from './print.ts';

/** standby's gate, and the file of pins that it follows. */
interface Gate {
  url: string;
  file: string;
}

export async function wipedServer({ standby, manifests }: Environment, { url, file }: Gate): Promise<void> {
  heading('6. A server that loses its models');
  const registry = await startRegistry();
  const repository = registry.repository('library/smollm2');
  const digest = await standby.digest(MODEL);
  const manifest = await registry.push(standby, MODEL, `library/${MODEL}`);
  await registry.push(standby, IMPOSTOR, `library/${MODEL}`);

  say(
    `A registry holds ${MODEL}, but its tag has since moved, so a pull would bring another model. The pin is locked, as 'modelpin pin --lock' does it: it gets the manifest that hashes to its digest.`,
  );
  const delivery = (text: string) =>
    `  delivery:\n    manifests: [${JSON.stringify(text)}]\n    repositories: ["${repository}"]\n`;
  await writeFile(file, `${manifests}\n${delivery(manifest)}`);
  transcript('tail -3 pins.yaml', delivery(`${manifest.slice(0, 64)}…`));
  await untilConverged(url);

  say('Now standby loses everything:');
  for (const name of await readdir(standby.store))
    await rm(join(standby.store, name), { recursive: true, maxRetries: 3 });
  transcript(`rm -r ${standby.store}/*`, '');
  say('Nobody steps in. The gate fetches the blobs by digest, and a request waits for that:');
  // A slow machine may take longer than a request waits.
  const answer = await waitFor('the repair', async () => (await ask(url, QUESTION)).inference_provenance, 180_000);
  assert.deepEqual([answer.model_digest, answer.verified], [digest, 'weights']);

  const { model, state, source } = await untilConverged(url);
  transcript(`GET ${url}${DELIVERY_PATH}`, `${model}: ${state}, from ${source}`);
  assert.equal(source, repository);
}

function untilConverged(url: string): Promise<PinReport> {
  return waitFor('the pin to converge', async () => {
    const { body } = await request(`${url}${DELIVERY_PATH}`);
    const [pin] = deliveryReport.parse(await body.json()).pins;
    assert.equal(pin?.state, 'Converged', pin?.error?.message);
    return pin;
  });
}
