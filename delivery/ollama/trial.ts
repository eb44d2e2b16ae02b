// Delivery's second rule: a version gets the pinned name only after it has loaded and given one token or vector.
import { isTooOld } from '../../core/registry/requires.ts';
import type { RunnerOptions } from '../../core/table/runner-options.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readCard, readLoaded, readVersion } from '../../core/upstream/ollama-api.ts';
import { needsWideBatch } from '../../core/upstream/pin.ts';
import { type HttpClient, readReply } from '../../core/upstream/short-reply.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { type JsonObject, parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { DeliveryError } from '../error.ts';
import { ownerOf } from './names.ts';

const PROMPT = 'Hello';
const MAX_WORDS = 400;
const ONLY_EMBEDS = /does not support (generate|completion)/;
/** The pin's own timeout applies. */
const PATIENT = { timeoutMs: Number.POSITIVE_INFINITY };

/** The terms of the pin's own requests. */
export interface Trial {
  tokens: number;
  runnerOptions: RunnerOptions | undefined;
  timeoutMs: number;
}

/** The model is left unloaded, so that no other version goes on with its runner. */
export async function runTrial(ollama: HttpClient, model: string, trial: Trial): Promise<void> {
  const { tokens, runnerOptions, timeoutMs } = trial;
  async function call(route: string, fields: object): Promise<JsonObject> {
    const body = JSON.stringify({ model, keep_alive: 0, ...fields });
    const asking = readReply(ollama, { method: 'POST', path: `/api/${route}`, body }, PATIENT);
    if (!(await settledWithin(asking, timeoutMs))) throw failed(`no answer within ${formatDuration(timeoutMs)}`);
    const { status, body: bytes } = await asking;
    return parseObject(bytes.toString()) ?? { error: `Ollama answered ${status}` };
  }

  // A version with the same weights may be loaded, and its runner would stand in for this one's.
  const isAnothers = (name: string) => (ownerOf(name) ?? ownerOf(model)) !== ownerOf(model);
  if ((await readLoaded(ollama, { timeoutMs })).some(({ name }) => !isAnothers(name))) await call('generate', {});

  const options = { num_ctx: tokens, ...runnerOptions };
  const prompt = { prompt: PROMPT, stream: false, truncate: false, shift: false };
  const answer = await call('generate', { ...prompt, options: { ...options, num_predict: 1 } });
  if (answer.done === true) return;
  if (!ONLY_EMBEDS.test(String(answer.error))) throw failed(answer.error ?? 'its answer is unfinished');

  // Ollama 0.40 says the same of weights that it cannot read, and then has no card for them.
  const card = await readCard(ollama, model).catch((error: unknown) => {
    throw error instanceof UpstreamError && error.kind === 'error'
      ? failed(`${answer.error}, and ${error.message}`)
      : error;
  });
  const window = Math.min(tokens, card.trainedTokens ?? tokens);
  const wide = needsWideBatch(window, { ...card, runtime: await readVersion(ollama) });
  const embedOptions = wide ? { num_batch: window, ...options } : options;
  const { embeddings, error } = await call('embed', { input: PROMPT, truncate: false, options: embedOptions });
  if (!(Array.isArray(embeddings) && embeddings[0]?.length > 0)) throw failed(error ?? 'its answer has no vector');
}

export function checkRequired(required: string | undefined, runtime: string): void {
  if (!required || !isTooOld(runtime, required)) return;
  throw new DeliveryError('RuntimeTooOld', `it needs Ollama ${required}, and this is ${runtime}: upgrade Ollama first`);
}

function failed(cause: unknown): DeliveryError {
  return new DeliveryError('TrialFailed', `it did not load and answer: ${clip(String(cause), MAX_WORDS)}`);
}
