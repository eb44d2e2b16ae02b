import type { Model } from '../../core/table/table.ts';
import type { Overflow } from '../../core/upstream/error.ts';
import { OverflowError, type ProxyError } from '../errors.ts';
import type { Inference } from '../inference.ts';
import { isRerank } from '../inference.ts';

/** Adds the sizes, and what to change, to a `context_exceeded`. */
export function explainOverflow(
  { message, failures }: ProxyError,
  request: Inference,
  { resource, context }: Model,
  overflow: Overflow = { window: context.tokens },
): OverflowError {
  const { askedWindow = 0, kind } = request;
  const replaced =
    askedWindow > context.tokens ? `num_ctx ${askedWindow} was replaced by the pin's ${context.tokens}; ` : '';
  const remedies = [
    `shorten the ${kind === 'embedding' ? 'input' : 'prompt'}`,
    overflow.window >= context.tokens && `raise context.tokens in PinnedModel ${resource}`,
    kind === 'embedding' &&
      !isRerank(request) &&
      !context.truncateEmbeddings &&
      'set context.truncateEmbeddings to have it cut',
  ];
  const advice = replaced + remedies.filter(Boolean).join(', or ');
  return new OverflowError(`${message}; ${advice}`, failures, overflow, context.overflowErrors === 'Native');
}
