import assert from 'node:assert/strict';
import { request } from 'undici';
import { tokensKept } from '../lab/ollama-versions.ts';
import { waitFor } from '../lab/wait.ts';
import { ask, QUESTION } from './ask.ts';
import { type Environment, IMPOSTOR, MODEL, ORIGINAL, WINDOW } from './environment.ts';
import { gatedServer } from './gate.ts';
import { lockedFile } from './llama.ts';
import { heading, say, transcript } from './print.ts';

const LONG_PROMPT = `The password is "walrus". ${'The sea was calm and the sky was grey. '.repeat(150)}What is the password?`;

// Each step checks what it claims, so the tour cannot tell of something that did not happen.
export const TOUR = [pinnedAnswer, wholePrompt, repointedTag, killedBackend, gatedServer, lockedFile];

async function pinnedAnswer(environment: Environment): Promise<void> {
  heading('1. Pin a model, and ask it');
  await environment.kubernetes.apply(environment.manifests);
  transcript('kubectl apply -f -', environment.manifests);
  await showStatus(environment, /2\/2 +True/);
  await untilHealthy(environment);
  say(
    'The operator has compiled them into a routing table, and the sidecar has loaded it. Every answer says where it came from:',
  );
  assert.equal((await ask(environment.sidecarUrl, QUESTION)).inference_provenance?.backend, 'primary');
}

async function wholePrompt({ primary, sidecarUrl }: Environment): Promise<void> {
  heading('2. A prompt that is too long');
  say(
    `This one has over 1,400 tokens, and the window is ${WINDOW}. Bare Ollama drops its start, password and all, and answers 200:`,
  );
  const cut = await ask(primary.url, LONG_PROMPT);
  assert.deepEqual([cut.status, cut.prompt_eval_count], [200, tokensKept(primary.version, WINDOW)]);
  say('Through modelpin, the same request is refused:');
  assert.equal((await ask(sidecarUrl, LONG_PROMPT)).code, 'context_exceeded');
}

async function repointedTag(environment: Environment): Promise<void> {
  const { primary, sidecarUrl } = environment;
  heading('3. A tag that now names other weights');
  await primary.copy(IMPOSTOR, MODEL);
  say(
    `On primary, ${MODEL} has been pointed at another model, as a pull or a copy would do. Bare Ollama answers 200 from it:`,
  );
  assert.equal((await ask(primary.url, QUESTION)).status, 200);
  say('modelpin sends it no prompt, and fails over:');
  assert.equal((await ask(sidecarUrl, QUESTION)).inference_provenance?.backend, 'standby');
  say('The drift shows in the cluster too:');
  await showStatus(environment, /1\/2 .*pinned/);

  await primary.copy(ORIGINAL, MODEL);
  say('The tag is put back.');
  await showStatus(environment, /2\/2 +True/);
}

async function killedBackend(environment: Environment): Promise<void> {
  const { primary, standby, sidecarUrl } = environment;
  heading('4. A backend that dies');
  await untilHealthy(environment);
  await primary.kill();
  say('primary has been killed. The client notices nothing:');
  assert.equal((await ask(sidecarUrl, QUESTION)).inference_provenance?.backend, 'standby');

  await standby.kill();
  say('With standby killed too, the error says what happened on each:');
  assert.equal((await ask(sidecarUrl, QUESTION)).code, 'backend_unavailable');
  await showStatus(environment, /0\/2 +False/);
}

async function showStatus({ kubernetes }: Environment, expected: RegExp): Promise<void> {
  const table = await waitFor(`a status like ${expected}`, async () => {
    const { stdout } = await kubernetes.kubectl(['get', 'pinnedmodels']);
    return expected.test(stdout) && stdout;
  });
  transcript('kubectl get pinnedmodels', table);
}

/** Until the sidecar has its table, and any backoff on primary has run out. */
async function untilHealthy({ sidecarUrl }: Environment): Promise<void> {
  await waitFor('the sidecar to use primary', async () => {
    const { headers, body } = await request(`${sidecarUrl}/health`);
    await body.dump();
    return headers['modelpin-backend'] === 'primary';
  });
}
