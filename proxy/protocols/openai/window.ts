import * as z from 'zod';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { parseObject } from '../../../core/util/json.ts';
import type { Ending } from '../../inference.ts';
import type { CheckedCall } from '../protocol.ts';

const tokens = z.int().positive().optional().catch(undefined);
/** vLLM tells its window in `max_model_len`, and llama-server in `meta.n_ctx`. */
const entry = z.object({ id: z.string(), max_model_len: tokens, meta: z.object({ n_ctx: tokens }).nullish() });
const list = z.object({ data: z.array(entry) });

/** The server's own window for a model, where its list tells. A server with one model answers to any name. */
export function windowOf(model: string, listed: string): number | undefined {
  const entries = list.safeParse(parseObject(listed)).data?.data ?? [];
  const found = entries.length === 1 ? entries[0] : entries.find(({ id }) => id === model);
  return found?.max_model_len ?? found?.meta?.n_ctx;
}

/**
 * The API cannot set a window, and the server's own may be larger than the pin's, so the pin's is held against the
 * server's count afterwards. An answer that ran past it is marked as the same answer from Ollama would be: cut.
 */
export function holdToPin(ending: Ending, { request, plan }: Pick<CheckedCall, 'request' | 'plan'>): Ending {
  const { promptTokens = 0, outputTokens = 0 } = ending;
  const embedding = request.kind === 'embedding';
  const uncounted = ending.promptTokens === undefined || (!embedding && ending.outputTokens === undefined);
  if (uncounted && plan.admission === 'Exact') {
    throw new UpstreamError('error', 'it reported no usage, which refusesOverflow needs to hold the pinned window');
  }
  if (embedding) {
    // The count is of all the inputs together.
    if (promptTokens <= plan.window * request.inputs.length) return ending;
    throw new UpstreamError('overflow', `an input is longer than the window of ${plan.window} tokens`);
  }
  const overran = promptTokens + outputTokens > plan.window || outputTokens > plan.outputTokens;
  return overran ? { ...ending, finish: 'length' } : ending;
}
