// Embeddings and reranking. llama-server refuses an input that is too long for itself, and never cuts one.

import * as z from 'zod';
import { isUpstreamError, tooLong, unsupported } from '../../core/upstream/error.ts';
import type { Embedding } from '../../proxy/inference.ts';
import { readEmbeddings } from '../../proxy/protocols/openai/embeddings.ts';
import { malformed } from '../../proxy/protocols/openai/failure.ts';
import { readFrames } from '../../proxy/protocols/openai/frames.ts';
import { EMBEDDINGS } from '../../proxy/protocols/openai/request.ts';
import type { Call, CallResult } from '../../proxy/protocols/protocol.ts';
import type { ModelClient } from './model-client.ts';
import { checkRuns } from './runs.ts';

const RERANK = '/v1/rerank';
/** An input has to fit one batch too, and only the refusal tells its size. */
const BATCH = /current batch size: (\d+)/;

const scores = z.object({
  results: z.array(z.object({ index: z.int(), relevance_score: z.number() })),
  usage: z.object({ prompt_tokens: z.int() }),
});

export async function embedInputs(
  server: ModelClient,
  request: Embedding,
  call: Call,
  window = call.plan.window,
): Promise<CallResult> {
  if (server.instance.args?.reranks)
    throw unsupported('this llama-server was started to rerank, so its vectors would be of no use');
  const input: (string | number[])[] = [];
  for (const text of request.inputs) {
    checkRuns(text, server.model.header);
    const mayOverflow =
      request.truncate || (server.instance.window > window && Buffer.byteLength(text) > call.plan.safeBytes);
    input.push(mayOverflow ? await within(window, server, text, request, call) : text);
  }
  const options = { dimensions: request.dimensions || undefined };
  const body = { ...server.common, input, encoding_format: 'float', embd_normalize: request.unscaled ? -1 : 2 };
  try {
    const [reply] = (await Array.fromAsync(readFrames(server, { route: EMBEDDINGS, body }, call))).flat();
    return { last: [], ending: readEmbeddings(reply, request), api: EMBEDDINGS, options };
  } catch (error) {
    const sized = withBatchSize(error);
    const batch = isUpstreamError(sized, 'overflow') ? (sized.details.overflow?.window ?? window) : window;
    if (request.truncate && batch < window) return embedInputs(server, request, call, batch);
    throw sized;
  }
}

export async function rerankInputs(server: ModelClient, request: Embedding, call: Call): Promise<CallResult> {
  const [{ query = '', inputs }, { plan, meter }] = [request, call];
  for (const text of [query, ...inputs]) checkRuns(text, server.model.header);
  // The server would copy the query's tokens for every document before it refuses the first pair.
  if (Buffer.byteLength(query) > plan.safeBytes)
    await within(plan.window, server, query, { ...request, truncate: false }, call);
  // Only the server knows what it puts around a pair, so one that may exceed the pin's window is sent alone, and counted.
  const mayOverflow = (at: number) =>
    server.instance.window > plan.window && Buffer.byteLength(`${query}${inputs[at]}`) > plan.safeBytes;
  const { alone = [], together = [] } = Object.groupBy(inputs.keys(), (at) => (mayOverflow(at) ? 'alone' : 'together'));
  const embeddings: number[][] = [];
  let promptTokens = 0;
  for (const group of [...alone.map((at) => [at]), together].filter(({ length }) => length > 0)) {
    const body = { query, documents: group.map((at) => inputs[at]) };
    const { results, usage } = await server
      .post(RERANK, body, scores, meter)
      .catch((error: unknown) => Promise.reject(withBatchSize(error)));
    if (usage.prompt_tokens > plan.window * group.length)
      throw tooLong({ window: plan.window, promptTokens: usage.prompt_tokens });
    const byIndex = new Map(results.map(({ index, relevance_score }) => [index, relevance_score]));
    for (const [index, at] of group.entries()) {
      const score = byIndex.get(index);
      if (score === undefined) throw malformed();
      embeddings[at] = [score];
    }
    promptTokens += usage.prompt_tokens;
  }
  return { last: [], ending: { finish: 'stop', embeddings, promptTokens, timings: {} }, api: RERANK, options: {} };
}

/** An input that is cut keeps the mark at its end. */
async function within(window: number, server: ModelClient, text: string, { truncate }: Embedding, { meter }: Call) {
  const tokens = await server.tokenize(text, {}, meter);
  if (tokens.length <= window) return text;
  if (!truncate) throw tooLong({ window, promptTokens: tokens.length });
  const closing = (await server.tokenize('')).slice(-1).filter((mark) => mark === tokens.at(-1));
  return tokens.slice(0, window - closing.length).concat(closing);
}

function withBatchSize(error: unknown): unknown {
  const size = isUpstreamError(error, 'overflow') && BATCH.exec(error.details.quote ?? '')?.[1];
  return size ? error.with({ overflow: { window: Number(size) } }) : error;
}
