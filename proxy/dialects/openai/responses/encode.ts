import type { Response, ResponseError, ResponseUsage } from 'openai/resources/responses/responses';
import { OverflowError, type ProxyError } from '../../../errors.ts';
import type { Ending, Output } from '../../../inference.ts';
import type { Encoder, StreamEncoder } from '../../../listeners/http/encoder.ts';
import type { RequestContext } from '../../../pipeline/context.ts';
import type { Result } from '../../../pipeline/pipeline.ts';
import { newId } from '../../common/ids.ts';
import { callsOf } from '../../common/tools.ts';
import { EVENT_STREAM, event, PING } from '../../sse.ts';
import { errorBody, unixTime } from '../wire.ts';
import type { ResponseRequest } from './decode.ts';
import { Items, type ResponseEvent } from './items.ts';

/** Streamed output is kept, and the closing events repeat it four times. */
const COPIES = 5;
/** The rough cost of keeping and repeating an item, not counting its text. */
const ITEM_BYTES = 1024;
/** A stream opens with two copies of the response, and closes with a third. */
const STREAMED_ECHOES = 3;

/** The SDK adds `output_text` itself. */
type Body = Omit<Response, 'output_text'>;
type Envelope = {
  type: `response.${'created' | 'in_progress' | 'completed' | 'incomplete' | 'failed'}`;
  response: Body;
};

export function responseEncoder(decoded: ResponseRequest, context: RequestContext): Encoder {
  const begun = responseTo(decoded);
  // A response repeats these, so they are held once more for each copy, in up to two bytes a letter.
  const echoed = (begun.instructions?.length ?? 0) + JSON.stringify([begun.tools, begun.tool_choice]).length;
  context.memory.take(2 * echoed * (decoded.request.stream ? STREAMED_ECHOES : 1));
  const conclude = (items: Items, { output, ending, provenance }: Result) => {
    const cut = ending.finish === 'length';
    const status = cut ? 'incomplete' : 'completed';
    items.add(output);
    items.finish(callsOf(output, decoded, 'call_'), decoded.declared, status);
    const response: Body = {
      ...begun,
      status,
      completed_at: cut ? null : unixTime(),
      incomplete_details: cut ? { reason: 'max_output_tokens' } : null,
      output: items.done,
      usage: usageOf(ending),
    };
    return { ...response, inference_provenance: provenance };
  };
  return decoded.request.stream
    ? streamOf(begun, conclude, context)
    : { whole: (result) => conclude(new Items(), result) };
}

function streamOf(
  begun: Body,
  conclude: (items: Items, result: Result) => Body,
  context: RequestContext,
): StreamEncoder {
  const pending: string[] = [];
  let sequence = 0;
  const emit = (data: ResponseEvent | Envelope) =>
    pending.push(event({ ...data, sequence_number: sequence++ }, data.type));
  const flush = () => pending.splice(0).join('');
  const items = new Items(emit);
  emit({ type: 'response.created', response: begun });
  emit({ type: 'response.in_progress', response: begun });

  return {
    contentType: EVENT_STREAM,
    part(output) {
      const before = items.done.length;
      items.add(output);
      charge(context, output, items.done.length - before);
      return flush();
    },
    end(result) {
      const response = conclude(items, result);
      emit({ type: response.status === 'completed' ? 'response.completed' : 'response.incomplete', response });
      return flush();
    },
    ping: PING,
    reportsInStream: isNativeOverflow,
    error(error) {
      const body = errorBody(error);
      if (isNativeOverflow(error)) {
        // The SDK's type lacks the code that the API gives here.
        emit({ type: 'response.failed', response: { ...begun, status: 'failed', error: body.error as ResponseError } });
        return flush();
      }
      // The event's fields are flat, but the Python SDK raises only for a nested `error`.
      return event({ ...body.error, ...body, type: 'error', sequence_number: sequence }, 'error');
    },
  };
}

/** OpenAI opens the stream and then fails the response. That, and no status, is what makes Codex compact its history. */
function isNativeOverflow(error: ProxyError): boolean {
  return error instanceof OverflowError && error.native;
}

function charge({ memory }: RequestContext, { text, thinking = '', logprobs }: Output, items: number): void {
  const length = text.length + thinking.length + (logprobs ? JSON.stringify(logprobs).length : 0);
  memory.take(COPIES * length + ITEM_BYTES * items, 'answer');
}

function responseTo({ model, request, echoed, parallelCalls }: ResponseRequest): Body {
  const { sampling, outputTokens } = request;
  return {
    id: newId('resp_'),
    object: 'response',
    created_at: unixTime(),
    status: 'in_progress',
    model,
    output: [],
    error: null,
    incomplete_details: null,
    ...echoed,
    parallel_tool_calls: parallelCalls,
    temperature: sampling.temperature ?? null,
    top_p: sampling.top_p ?? null,
    max_output_tokens: typeof outputTokens === 'number' ? outputTokens : null,
    truncation: 'disabled',
    metadata: null,
    access_programs: null,
  };
}

/** A backend counts neither cached nor reasoning tokens apart. */
function usageOf({ promptTokens = 0, outputTokens = 0 }: Ending): ResponseUsage {
  return {
    input_tokens: promptTokens,
    input_tokens_details: { cached_tokens: 0, cache_write_tokens: 0 },
    output_tokens: outputTokens,
    output_tokens_details: { reasoning_tokens: 0 },
    total_tokens: promptTokens + outputTokens,
  };
}
