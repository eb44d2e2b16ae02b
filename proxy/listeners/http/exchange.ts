import type { IncomingMessage, ServerResponse } from 'node:http';
import type { JsonObject } from '../../../core/util/json.ts';
import { ClientGone, type ProxyError } from '../../errors.ts';
import { type Inference, isLoad } from '../../inference.ts';
import type { ProxyState } from '../../pipeline/context.ts';
import { RequestContext, type RequestOptions } from '../../pipeline/context.ts';
import { infer } from '../../pipeline/pipeline.ts';
import { readJson } from '../read-json.ts';
import { readBody } from './body.ts';
import type { Encoder, StreamEncoder } from './encoder.ts';
import { JSON_TYPE, Reply } from './reply.ts';
import { waitForReader } from './slow-reader.ts';

/** The kernel takes this much at once, so it is not held. A probe's reply then passes while the budget is full. */
const SMALL_REPLY_BYTES = 4096;
const TRACEPARENT = /^00-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}$/;

/** The HTTP side of one request. Whatever happens, it is answered once and logged once. */
export class Exchange {
  readonly request: IncomingMessage;
  readonly context: RequestContext;
  readonly reply: Reply;
  #stream: StreamEncoder | undefined;
  #json: JsonObject | undefined;

  constructor(state: ProxyState, request: IncomingMessage, response: ServerResponse) {
    this.request = request;
    this.context = new RequestContext(state, optionsOf(request));
    this.reply = new Reply(response, this.context);
  }

  get state(): ProxyState {
    return this.context.state;
  }

  async run(
    route: string,
    errorBody: (error: ProxyError) => object,
    handle: () => Promise<void> | void,
  ): Promise<void> {
    const { context, reply } = this;
    context.startTrace(route);
    const untrack = this.state.track(context);
    const closed = reply.closed().then((ended) => ended || context.abort(new ClientGone()));
    let failure: unknown;
    try {
      await handle();
    } catch (error) {
      failure = error;
      const refusal = context.refusalFor(error);
      if (refusal) this.#refuse(refusal, errorBody);
    }
    context.report(route, reply.status, failure);
    // The answer is in memory until the client has taken it.
    await closed;
    context.memory.release();
    untrack();
  }

  body(maxBytes = this.state.limits.bodyBytes): Promise<Buffer> {
    return readBody(this.request, maxBytes, this.context.memory, this.context.signal);
  }

  /** With `keep`, the next call gives the same object. Otherwise it is not kept, as that would only hold memory. */
  async json(keep = false): Promise<JsonObject> {
    const json = this.#json ?? readJson(await this.body(), this.state.limits.jsonDepth, this.context.memory);
    this.#json = keep ? json : undefined;
    return json;
  }

  /** Sends a body that may be large. Many at once have to fit the memory budget, like any other answers. */
  sendWithinBudget(body: object | string, contentType = JSON_TYPE): void {
    const text = typeof body === 'string' ? body : JSON.stringify(body);
    if (text.length > SMALL_REPLY_BYTES) this.context.memory.take(text.length, 'answer');
    this.reply.send(contentType, text);
  }

  /** Answers the client, in a stream if the encoder has one. */
  async respond(request: Inference, encoder: Encoder): Promise<void> {
    const { context, reply } = this;
    if ('whole' in encoder) return reply.json(encoder.whole(await infer(context, request)));

    this.#stream = encoder;
    const result = await infer(context, request, (outputs) => {
      const text = outputs.map((output) => encoder.part(output)).join('');
      return reply.write(encoder.contentType, text, encoder.ping) ? undefined : waitForReader(reply, context);
    });
    // A short answer comes whole, with its ending.
    if (!isLoad(request)) context.firstTokenMs ??= context.elapsedMs;
    if (reply.status) reply.end(encoder.end(result));
    else reply.send(encoder.contentType, encoder.end(result));
  }

  #refuse(error: ProxyError, errorBody: (error: ProxyError) => object): void {
    const { reply } = this;
    if (reply.status) {
      reply.end(this.#stream?.error(error) ?? '');
      return;
    }
    reply.headers['Modelpin-Error'] = error.code;
    if (error.code === 'busy') reply.headers['Retry-After'] = '1';
    if (error.retryAfterS !== undefined) reply.headers['Retry-After'] = String(error.retryAfterS);
    // OpenAI's and Anthropic's SDKs would otherwise retry a 429, and may first sleep for the whole Retry-After.
    if (error.code === 'quota_exceeded') reply.headers['X-Should-Retry'] = 'false';
    if (error.code === 'unauthorized') reply.headers['WWW-Authenticate'] = 'Bearer';
    if (this.#stream?.reportsInStream?.(error)) reply.send(this.#stream.contentType, this.#stream.error(error));
    else reply.json(errorBody(error), error.status);
  }
}

function optionsOf({ headers }: IncomingMessage): RequestOptions {
  const given = (value: string | string[] | undefined) => (typeof value === 'string' && value ? value : undefined);
  const traceparent = given(headers.traceparent);
  return {
    only: given(headers['modelpin-backend']),
    prefer: given(headers['modelpin-prefer']),
    background: headers['modelpin-priority'] === 'background',
    traceparent: traceparent && TRACEPARENT.test(traceparent) ? traceparent : undefined,
  };
}
