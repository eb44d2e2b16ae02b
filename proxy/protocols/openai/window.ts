import { UpstreamError } from '../../../core/upstream/error.ts';
import type { Ending } from '../../inference.ts';
import type { CheckedCall } from '../protocol.ts';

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
