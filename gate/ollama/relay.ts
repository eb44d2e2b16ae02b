import { StringDecoder } from 'node:string_decoder';
import type { Connection } from '../../core/upstream/connection.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import { type HttpRequest, readBody } from '../../core/upstream/short-reply.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { ClientGone, invalid, ProxyError } from '../../proxy/errors.ts';
import { BODY_SILENCE_MS } from '../../proxy/listeners/http/body.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import { JSON_TYPE } from '../../proxy/listeners/http/reply.ts';
import { waitForReader } from '../../proxy/listeners/http/slow-reader.ts';
import type { UnpinnedRunner } from './runner-terms.ts';
import { usageRemover } from './stream-usage.ts';
import type { TokenCount } from './token-count.ts';

const MAX_ERROR_BYTES = 1024 * 1024;
export const UNPINNED_TIMEOUT_MS = 20 * 60_000;
const WATCH_MS = 500;

/** What is done with the answer to a prompt on its way to the client. */
interface Counting {
  count: TokenCount;
  /** The gate asked for the counts, and the client did not. */
  hidesUsage: boolean;
}

/** Sends one request to Ollama, and its answer to the client as it comes. */
export function relay(exchange: Exchange, ollama: OllamaClient, request: HttpRequest): Promise<void> {
  return ollama.use((connection) => forward(exchange, connection, request), exchange.context.signal);
}

/** As `relay`, for a request that holds a slot. It is sent again if its runner failed it before any output. */
export async function relayPrompt(
  exchange: Exchange,
  ollama: OllamaClient,
  request: HttpRequest,
  { terms, streams }: UnpinnedRunner,
  counting: Counting,
): Promise<void> {
  const { state, context, reply } = exchange;
  const { count } = counting;
  const signal = context.slot?.signal ?? context.signal;
  function send(connection: Connection): Promise<void> {
    const call = { connection, streams, terms: () => terms };
    const deadlines = watchDeadlines(exchange, connection);
    const isAnswer = () => Boolean(count.pieces || count.ending.promptTokens);
    return state.runners
      .of(ollama.url, terms.model)
      .run(call, signal, () => forward(exchange, connection, request, counting), isAnswer)
      .finally(() => clearInterval(deadlines));
  }

  for (let freezes = 0; ; ) {
    try {
      return await ollama.use(send, signal);
    } catch (error) {
      if (reply.status || !(error instanceof UpstreamError)) throw error;
      const { withdrawn, frozen } = error.details;
      if (!withdrawn && (!frozen || ++freezes > 1)) throw error;
    }
  }
}

async function forward(exchange: Exchange, connection: Connection, request: HttpRequest, counting?: Counting) {
  const { context, reply } = exchange;
  try {
    const response = await connection.send(request);
    context.slot?.commit?.();
    if (response.status === 200) context.slot?.output?.();
    await (response.status === 200 ? stream(exchange, response, counting) : sendWhole(exchange, response, counting));
  } catch (error) {
    // A stream that ended in good order would pass for a whole answer.
    if (reply.status) reply.destroy();
    throw context.signal.reason ?? error;
  } finally {
    // Ollama may have answered before it had read the whole body.
    if (typeof request.body !== 'string') connection.close();
  }
}

/** A slot is held no longer than a pin's would be by default, and the backend's stallTimeout holds too. */
function watchDeadlines({ state, context }: Exchange, connection: Connection): NodeJS.Timeout {
  const startedAt = performance.now();
  const late = (why: string) => context.abort(new ProxyError('timeout', why));
  return setInterval(() => {
    const { stallTimeoutMs: stall = Number.POSITIVE_INFINITY } = state.table.routes[0]?.targets[0]?.backend ?? {};
    if (connection.silentMs >= stall) late(`Ollama was silent for its stallTimeout of ${formatDuration(stall)}`);
    else if (performance.now() - startedAt >= UNPINNED_TIMEOUT_MS)
      late(`no whole answer within ${formatDuration(UNPINNED_TIMEOUT_MS)}`);
  }, WATCH_MS);
}

/** The request's body, as fast as Ollama takes it and of any length. */
export async function* upload({ request, context }: Exchange): AsyncGenerator<Buffer> {
  const stalled = () =>
    context.abort(invalid(`the body stopped for ${formatDuration(BODY_SILENCE_MS)} before its end`));
  let timer = setTimeout(stalled, BODY_SILENCE_MS);
  try {
    for await (const chunk of request.iterator({ destroyOnReturn: false })) {
      clearTimeout(timer);
      yield chunk;
      timer = setTimeout(stalled, BODY_SILENCE_MS);
    }
  } catch (error) {
    context.abort(new ClientGone());
    throw error;
  } finally {
    clearTimeout(timer);
  }
}

async function stream(exchange: Exchange, response: UpstreamResponse, counting?: Counting): Promise<void> {
  const { context, reply } = exchange;
  const type = typeOf(response);
  const decoder = new StringDecoder();
  const shown = counting?.hidesUsage ? usageRemover() : (text: string) => text;
  for (let chunk = await response.read(); chunk; chunk = await response.read()) {
    const text = decoder.write(chunk);
    counting?.count.add(text);
    if (!reply.write(type, shown(text))) await waitForReader(reply, context);
  }
  context.ending = counting?.count.ending;
  if (reply.status) reply.end(shown(decoder.end(), true));
  else reply.send(type, '');
}

async function sendWhole({ reply }: Exchange, response: UpstreamResponse, counting?: Counting): Promise<void> {
  const text = (await readBody(response, MAX_ERROR_BYTES))?.toString();
  if (text === undefined) throw new UpstreamError('error', `its error is over ${MAX_ERROR_BYTES} bytes`);
  counting?.count.add(text);
  reply.send(typeOf(response), text, response.status);
}

function typeOf({ headers }: UpstreamResponse): string {
  return String(headers['content-type'] ?? JSON_TYPE);
}
