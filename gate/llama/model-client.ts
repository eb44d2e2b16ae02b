import * as z from 'zod';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import type { HttpClient, HttpRequest } from '../../core/upstream/short-reply.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { parseObject, wellFormedJson } from '../../core/util/json.ts';
import { failure } from '../../proxy/protocols/openai/failure.ts';
import type { Meter } from '../../proxy/protocols/protocol.ts';
import { numbers } from '../../proxy/protocols/reading.ts';
import { UNTIMED } from './api.ts';
import type { Hold } from './host.ts';
import type { Instance } from './instance.ts';
import { checkRuns } from './runs.ts';
import type { ServedModel } from './served-model.ts';

const rendered = z.object({ prompt: z.string() });
const tokens = z.object({ tokens: numbers });
/** A prompt of many megabytes gives more than that in token ids. */
const LIMITS = { ...UNTIMED, maxBytes: 64 * 1024 * 1024 };

/** The routes of one checked process. */
export class ModelClient implements HttpClient {
  readonly instance: Instance;
  readonly model: ServedModel;
  readonly #transport: HttpClient;

  constructor(transport: HttpClient, { instance, model }: Hold) {
    this.#transport = transport;
    this.instance = instance;
    this.model = model;
  }

  /** What every body has. The scales are sent each time, since anyone who reaches the server can change its own. */
  get common(): object {
    const { address, adapters } = this.instance;
    return {
      model: address.model,
      lora: adapters.length > 0 ? adapters.map(({ id, scale }) => ({ id, scale })) : undefined,
    };
  }

  send(request: HttpRequest): Promise<UpstreamResponse> {
    return this.#transport.send({ ...request, path: this.instance.address.path(request.path) });
  }

  close(reason?: Error): void {
    this.#transport.close(reason);
  }

  async post<T>(route: string, body: object, schema: z.ZodType<T>, meter?: Meter): Promise<T> {
    let held = 0;
    const charge = (bytes: number): void => {
      held += bytes;
      meter?.count(0, held);
    };
    const request = { method: 'POST', path: route, body: wellFormedJson({ ...body, ...this.common }) } as const;
    const reply = await readReply(this, request, { ...LIMITS, charge });
    const json = parseObject(reply.body.toString());
    meter?.count(0, 0);
    if (reply.status !== 200) throw failure(reply.status, route, json);
    const { data } = schema.safeParse(json);
    if (data === undefined) throw new UpstreamError('incomplete', `${route} did not answer as llama-server does`);
    return data;
  }

  /** The prompt that the template makes of a chat's body. */
  async render(chat: object, meter?: Meter): Promise<string> {
    return (await this.post('/apply-template', chat, rendered, meter)).prompt;
  }

  /** `whole` adds the marks at either end of a prompt. `plain` reads special tokens as text. */
  async tokenize(content: string, { whole = true, plain = false } = {}, meter?: Meter): Promise<number[]> {
    checkRuns(content, this.model.header);
    return (await this.post('/tokenize', { content, add_special: whole, parse_special: !plain }, tokens, meter)).tokens;
  }
}
