import { LruMap } from 'toad-cache';
import { recover } from '../../core/upstream/error.ts';
import type { Listing } from '../../core/upstream/ollama-api.ts';
import { runsOnMlx, runtimeMatches } from '../../core/upstream/pin.ts';
import { Turns } from '../../core/util/turns.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { type Chat, hasToolHistory, type Inference, mediaOf } from '../inference.ts';
import { chatOf, type Rendering, renderingOf, type SampleChat } from '../protocols/ollama/template-sample.ts';
import type { Capacity, Plan, Session } from '../protocols/protocol.ts';
import type { PinnedConnection } from './pinned-connection.ts';

const MAX_ENTRIES = 1000;
/** A server that fails to describe a model is not asked again for every list. */
const RETRY_MS = 30_000;
const RAISED: Rendering = { complete: false };
const returnRaised = recover(['error', 'rejected'], () => RAISED);

export type ModelInfo = Omit<Capacity, 'refusesOverflow' | 'runtime' | 'mlx'>;

type CheckedSession = Pick<PinnedConnection, 'check' | 'confirm'> & { session: Pick<Session, 'describe' | 'render'> };

/** What each model can do, asked once per digest and runtime: both decide how a model is read and rendered. */
export class ModelInfoCache {
  readonly #cards = new LruMap<{ value: ModelInfo }>(MAX_ENTRIES);
  readonly #renderings = new LruMap<{ value: Rendering | undefined }>(MAX_ENTRIES);
  /** By digest. Shared, so that only the lists that come in a read's first moments wait for a slow server. */
  readonly #reads = new Map<string, Promise<unknown>>();
  /** Each card costs its server a read of the model's file, so each server is asked for one at a time. */
  readonly #turns = new WeakMap<object, Turns>();

  /** For lists of models. Ollama lists this from 0.30, and before that tells it only in /api/show. */
  listed({ digest, capabilities, details, trained_tokens }: Listing, runtime: string): ModelInfo | undefined {
    const listed = trained_tokens ?? details?.context_length;
    const trainedTokens = typeof listed === 'number' && listed > 0 ? listed : undefined;
    if (capabilities && trainedTokens) return { capabilities, trainedTokens };
    return this.#cards.get(keyOf(digest, runtime))?.value;
  }

  /** Has `read` call `card`, and waits for at most `waitMs`. A slower read goes on, and serves a later list. */
  readForList(digest: string, server: object, waitMs: number, read: () => Promise<unknown>): Promise<unknown> {
    const begun = this.#reads.get(digest);
    if (begun) return begun;
    const turns = this.#turns.get(server) ?? new Turns(1);
    this.#turns.set(server, turns);
    const forget = () => this.#reads.delete(digest);
    const reading = turns.run(read).then(forget, () => setTimeout(forget, RETRY_MS).unref());
    const wait = settledWithin(reading, waitMs);
    this.#reads.set(digest, wait);
    return wait;
  }

  card(connection: CheckedSession): Promise<ModelInfo> {
    return remember(this.#cards, '', connection, async () => {
      const card = await connection.session.describe?.(connection.check);
      if (!card) return {};
      const { reply: _reply, ...info } = card;
      return { ...info, trainedTokens: connection.check.listing?.trained_tokens ?? info.trainedTokens };
    });
  }

  /** Asks the server only if admitting this request depends on the answer. */
  capacity(connection: CheckedSession, request: Inference): Capacity | Promise<Capacity> {
    const { capacity, refusesOverflow, window, listing, runtime } = connection.check;
    if (capacity) return capacity;
    if (!listing || !runtime) return { refusesOverflow, trainedTokens: window };
    const listed = { refusesOverflow, runtime, mlx: runsOnMlx(listing) };
    if (refusesOverflow && !dependsOnCard(request, runtime)) return listed;
    return this.card(connection).then((info) => ({ ...listed, ...info }));
  }

  async render(connection: CheckedSession, sample: SampleChat, plan: Plan): Promise<Rendering | undefined> {
    const { session, check } = connection;
    if (!session.render) return undefined;
    const ask = async (chat: Chat) => {
      const prompt = await session.render?.(chat, plan, check);
      return prompt === undefined ? undefined : renderingOf(chat, prompt);
    };
    return remember(this.#renderings, JSON.stringify([sample, check.template]), connection, async () => {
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
  known: LruMap<{ value: T }>,
  question: string,
  connection: CheckedSession,
  ask: () => Promise<T>,
): Promise<T> {
  const key = keyOf(connection.check.listing?.digest, connection.check.runtime, question);
  const kept = known.get(key);
  if (kept) return kept.value;
  const answer = await ask();
  // The server answers for a tag, not a digest: had the tag just moved, another model's answer would be kept for good.
  await connection.confirm();
  known.set(key, { value: answer });
  return answer;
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
