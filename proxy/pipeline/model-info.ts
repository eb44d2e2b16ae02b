import { isUpstreamError } from '../../core/upstream/error.ts';
import type { ModelCard } from '../../core/upstream/ollama-api.ts';
import { runsOnMlx, runtimeMatches } from '../../core/upstream/pin.ts';
import { isObject } from '../../core/util/json.ts';
import { type Chat, hasToolHistory, type Inference, mediaOf } from '../inference.ts';
import { chatOf, type Rendering, renderingOf, type SampleChat } from '../protocols/ollama/template-sample.ts';
import type { Plan } from '../protocols/protocol.ts';
import type { Attempt } from './attempt.ts';
import type { Capacity } from './capacity.ts';

const MAX_ENTRIES = 1000;
const RAISED: Rendering = { complete: false };
/** llama.cpp's number for pooling by the last token, the one kind that can take an input in several batches. */
const LAST_TOKEN_POOLING = 3;

export type ModelInfo = Omit<Capacity, 'refusesOverflow' | 'runtime' | 'mlx'>;

/** What each model can do, asked once per digest and runtime: both decide how a model is read and rendered. */
export class ModelInfoCache {
  readonly #cards = new Map<string, ModelInfo>();
  readonly #renderings = new Map<string, Rendering | undefined>();

  known(digest: string, runtime: string): ModelInfo | undefined {
    return this.#cards.get(keyOf(digest, runtime));
  }

  card(attempt: Attempt): Promise<ModelInfo> {
    return remember(this.#cards, '', attempt, async () => {
      const card = await attempt.session.describe?.(attempt.check);
      const trainedTokens = attempt.check.listing?.trained_tokens ?? card?.trainedTokens;
      return card ? infoOf({ ...card, trainedTokens }) : {};
    });
  }

  /** Asks the server only if admitting this request depends on the answer. */
  capacity(attempt: Attempt, request: Inference): Capacity | Promise<Capacity> {
    const { refusesOverflow, window, listing, runtime } = attempt.check;
    if (!listing || !runtime) return { refusesOverflow, trainedTokens: window };
    const listed = { refusesOverflow, runtime, mlx: runsOnMlx(listing) };
    if (refusesOverflow && !dependsOnCard(request, runtime)) return listed;
    return this.card(attempt).then((info) => ({ ...listed, ...info }));
  }

  async render(attempt: Attempt, sample: SampleChat, plan: Plan): Promise<Rendering | undefined> {
    const { session, check } = attempt;
    if (!session.render) return undefined;
    const ask = async (chat: Chat) => {
      const prompt = await session.render?.(chat, plan, check);
      return prompt === undefined ? undefined : renderingOf(chat, prompt);
    };
    return remember(this.#renderings, JSON.stringify(sample), attempt, async () => {
      const first = await ask(chatOf(sample)).catch(returnRaised);
      if (first !== RAISED) return first;
      // It is the template's own error only if a plain conversation passes, and this one then fails again.
      await ask(chatOf({ ...sample, turns: [{ role: 'user' }] }));
      return ask(chatOf(sample)).catch(returnRaised);
    });
  }
}

function keyOf(digest: string | undefined, runtime: string | null, question = ''): string {
  return `${digest} ${runtime} ${question}`;
}

async function remember<T>(
  known: Map<string, T>,
  question: string,
  attempt: Attempt,
  ask: () => Promise<T>,
): Promise<T> {
  const key = keyOf(attempt.check.listing?.digest, attempt.check.runtime, question);
  if (known.has(key)) return known.get(key) as T;
  const answer = await ask();
  // The server answers for a tag, not a digest: had the tag just moved, another model's answer would be kept for good.
  await attempt.confirm();
  if (known.size >= MAX_ENTRIES) known.clear();
  known.set(key, answer);
  return answer;
}

function returnRaised(error: unknown): Rendering {
  if (isUpstreamError(error, 'error', 'rejected')) return RAISED;
  throw error;
}

function dependsOnCard(request: Inference, runtime: string): boolean {
  if (request.kind === 'embedding') return runtimeMatches(runtime, '>=0.30.0-0');
  const hasContext = request.kind === 'completion' && Boolean(request.context?.length);
  return (
    Boolean(request.thinkIfAble && request.think) ||
    hasContext ||
    hasToolHistory(request) ||
    mediaOf(request).length > 0
  );
}

export function infoOf({ capabilities, trainedTokens, vocabulary, reply }: ModelCard): ModelInfo {
  const info = isObject(reply.model_info) ? reply.model_info : {};
  const architecture = String(info['general.architecture']);
  const pooling = info[`${architecture}.pooling_type`];
  const embedsInOneBatch = typeof pooling === 'number' && pooling !== LAST_TOKEN_POOLING;
  return { capabilities, trainedTokens, vocabulary, architecture, embedsInOneBatch };
}
