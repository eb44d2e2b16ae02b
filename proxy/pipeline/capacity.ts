import type { Sampling } from '../../core/table/sampling.ts';
import { UpstreamError, unsupported } from '../../core/upstream/error.ts';
import { isObject } from '../../core/util/json.ts';
import { audioFormat, type Completion, hasToolHistory, type Inference, mediaOf } from '../inference.ts';
import { loopsOnItself } from '../protocols/ollama/schema/loop.ts';
import type { Capacity } from '../protocols/protocol.ts';

/** Throws if the model would lose part of the request, or crash on it. */
export function checkContent(request: Inference, { stop }: Sampling, capacity: Capacity): void {
  const { refusesOverflow, capabilities, vocabulary, mlx } = capacity;
  for (const medium of mediaOf(request)) {
    const [field, sense] = audioFormat(medium) ? ['audio', 'audio'] : ['images', 'vision'];
    if (capabilities && !capabilities.includes(sense)) {
      throw unsupported(`${field}: the model has no ${sense} capability, and would answer without that input`);
    }
    if (!refusesOverflow) {
      throw unsupported(`${field}: the tokens cannot be counted, and this server cuts what does not fit`);
    }
  }
  if (mlx && request.kind !== 'embedding' && (request.format || stop?.length)) {
    throw unsupported(`${request.format ? 'format' : 'stop'}: Ollama runs this model on MLX, which would ignore it`);
  }
  if (request.kind === 'completion' && request.suffix && request.system) {
    throw unsupported('system: Ollama leaves it out of a prompt that has a suffix');
  }
  if (capabilities && !capabilities.includes('tools') && hasToolHistory(request)) {
    throw unsupported('messages: the model has no tools, and would not see their tool calls and results');
  }
  if (request.kind !== 'embedding') checkCrashes(request, vocabulary);
}

/** Ollama crashes on either of these, and failover would take the request on to crash every other backend. */
export function checkCrashes({ format, context }: Pick<Completion, 'format' | 'context'>, vocabulary?: number): void {
  if (isObject(format) && loopsOnItself(format)) {
    throw new UpstreamError('rejected', 'the schema of the output refers to itself with no object or array in between');
  }
  if (vocabulary && context?.some((id) => id >= vocabulary)) {
    throw new UpstreamError(
      'rejected',
      'context: holds a token id that this model lacks, so it came from another model',
    );
  }
}
