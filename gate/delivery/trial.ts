// Delivery's second rule: a version gets the pinned name only after it has loaded and given one token or vector.
import { isTooOld, requiredVersion } from '../../core/registry/requires.ts';
import type { RunnerOptions } from '../../core/table/runner-options.ts';
import { cardOf, readVersion } from '../../core/upstream/ollama-api.ts';
import { type HttpClient, readReply } from '../../core/upstream/short-reply.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { type JsonObject, parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { needsWideBatch } from '../../sidecar/pipeline/admit.ts';
import { infoOf } from '../../sidecar/pipeline/model-info.ts';
import { DeliveryError } from './error.ts';

const PROMPT = 'Hello';
const MAX_WORDS = 400;

/** The terms of the pin's own requests. */
export interface Trial {
  tokens: number;
  runnerOptions: RunnerOptions | undefined;
  timeoutMs: number;
}

/** It leaves the model unloaded, so that no other version goes on with its runner. */
export async function runTrial(ollama: HttpClient, model: string, trial: Trial): Promise<void> {
  const { tokens, runnerOptions, timeoutMs } = trial;
  async function call(route: string, fields: object): Promise<{ reply: JsonObject; body: Buffer }> {
    const request = { method: 'POST', path: `/api/${route}`, body: JSON.stringify({ model, ...fields }) } as const;
    const asking = readReply(ollama, request, { timeoutMs: Number.POSITIVE_INFINITY });
    if (!(await settledWithin(asking, timeoutMs))) throw failed(`no answer within ${formatDuration(timeoutMs)}`);
    const { status, body } = await asking;
    const reply = parseObject(body.toString());
    if (status === 200 && reply && !reply.error) return { reply, body };
    throw failed(clip(String(reply?.error ?? `Ollama answered ${status}`), MAX_WORDS));
  }

  const runtime = await readVersion(ollama);
  const card = cardOf((await call('show', {})).body);
  checkRequired(requiredVersion(card.reply.requires), runtime);
  // A version with the same weights may be loaded, and its runner would stand in for this one's.
  await call('generate', { keep_alive: 0 });

  const embeds = card.capabilities?.includes('embedding');
  const window = Math.min(tokens, card.trainedTokens ?? tokens);
  const wideBatch = embeds && needsWideBatch(window, { ...infoOf(card), runtime });
  const options = { num_ctx: tokens, ...(wideBatch && { num_batch: window }), ...runnerOptions };
  const terms = { keep_alive: 0, truncate: false };
  if (embeds) {
    const { embeddings } = (await call('embed', { ...terms, input: PROMPT, options })).reply;
    if (!(Array.isArray(embeddings) && embeddings[0]?.length > 0)) throw failed('its answer has no vector');
  } else {
    const prompt = { prompt: PROMPT, stream: false, shift: false, options: { ...options, num_predict: 1 } };
    const { done } = (await call('generate', { ...terms, ...prompt })).reply;
    if (done !== true) throw failed('its answer is unfinished');
  }
}

export function checkRequired(required: string | undefined, runtime: string): void {
  if (!required || !isTooOld(runtime, required)) return;
  throw new DeliveryError('RuntimeTooOld', `it needs Ollama ${required}, and this is ${runtime}: upgrade Ollama first`);
}

function failed(cause: string): DeliveryError {
  return new DeliveryError('TrialFailed', `it did not load and answer: ${cause}`);
}
