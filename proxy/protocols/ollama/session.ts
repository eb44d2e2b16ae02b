import { canonicalName } from '../../../core/table/model-name.ts';
import type { Backend, Target } from '../../../core/table/table.ts';
import { Connection } from '../../../core/upstream/connection.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import {
  type CardOptions,
  type Listing,
  type ModelCard,
  readCard,
  readLoaded,
  readTagList,
  readTags,
  readVersion,
  type TagList,
} from '../../../core/upstream/ollama-api.ts';
import { judgePin, refusesOverflow, sameListing } from '../../../core/upstream/pin.ts';
import { readReply } from '../../../core/upstream/short-reply.ts';
import { isObject, parseObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';
import type { Chat } from '../../inference.ts';
import type { Call, CallResult, Inventory, PinCheck, Plan, Protocol, Session } from '../protocol.ts';
import { readErrorBody } from '../reading.ts';
import { readAnswer } from './answer.ts';
import { digestName, isUnknownDigest } from './by-digest.ts';
import { failure } from './failure.ts';
import { encodeRequest } from './request.ts';

/** Long enough to hand a connection from one request to the next, and no longer. */
const RECALL_MS = 20;
const RENDER_LIMITS = { maxBytes: 1024 * 1024, timeoutMs: Number.POSITIVE_INFINITY };
/** Ollama looks a name up in its whole list, and says this too when that fails because another model is changing. */
const LOOKUP_FAILED = /^model (is required|'.*' not found)$/;
const LOOKUP_TRIES = 4;

interface Runtime {
  version: string;
  refusesOverflow: boolean;
}

interface Listed {
  runtime: Runtime;
  list: TagList;
  sentAt: number;
  answeredAt: number;
}

export const ollama: Protocol = {
  cannotServe: () => undefined,
  open: (dial, address) => new OllamaSession(new Connection(dial, address), digestName),
};

/** Never asks by digest: a process that reads the store already sees every move of a tag on disk. */
export const ollamaByTag: Protocol = {
  ...ollama,
  open: (dial, address) => new OllamaSession(new Connection(dial, address), () => undefined),
};

export class OllamaSession implements Session {
  readonly transport: Connection;
  /** Asked once: another version means another process, and so another connection. */
  runtime: Runtime | undefined;
  #listed: Listed | undefined;
  /** A verdict holds for as long as the pin and the list's bytes are the same. */
  #judged: { target: Target; list: TagList; check: PinCheck } | undefined;
  readonly #digestName: typeof digestName;
  /** The models that the server did not find by digest. */
  readonly #byTag = new WeakSet<Listing>();

  constructor(connection: Connection, nameByDigest: typeof digestName) {
    this.transport = connection;
    this.#digestName = nameByDigest;
  }

  async verify(target: Target, backend: Backend, since?: PinCheck): Promise<PinCheck> {
    const runtime = this.runtime ?? (await this.readRuntime());
    const sentAt = performance.now();
    const list = await readTagList(this.transport.about(target.digests), this.#listed?.list);
    this.#listed = { runtime, list, sentAt, answeredAt: performance.now() };
    if (this.transport.hidesModels && !list.tags.has(canonicalName(target.model))) await this.#checkNotHidden(target);
    const check = this.#judge(target, backend, { runtime, list });
    if (target.digests && since?.listing && check.listing && !sameListing(since.listing, check.listing)) {
      throw new UpstreamError('drift', `${target.model} was re-pointed while it answered`);
    }
    return check;
  }

  recall(target: Target, backend: Backend, since: number): PinCheck | undefined {
    const listed = this.#listed;
    const current = listed && listed.sentAt > since && performance.now() - listed.answeredAt < RECALL_MS;
    return current ? this.#judge(target, backend, listed) : undefined;
  }

  async call(call: Call, check: PinCheck): Promise<CallResult> {
    const { request, plan } = call;
    const { path, options, body } = encodeRequest({ request, plan, check }, call.watched);
    const { response, model } = await this.#send(call, check, path, body);
    const answer = await readAnswer(response, call, ({ error }) => failure(200, path, error, request, plan));
    const named = answer.model === model ? check.model : answer.model;
    return { api: path, options, last: answer.last, ending: answer.ending, model: named };
  }

  /** With the options of a real call, since Ollama loads the model for this. An Ollama too old to render gives a token. */
  async render(request: Chat, terms: Plan, check: PinCheck): Promise<string | undefined> {
    const plan = { ...terms, outputTokens: 1, think: undefined, keepAlive: terms.keepAlive || undefined };
    const { path, body } = encodeRequest({ request, plan, check });
    const model = this.#nameOf(check);
    const call = { method: 'POST', path, body: JSON.stringify({ ...body, model, _debug_render_only: true }) } as const;
    const reply = await readReply(this.transport, call, RENDER_LIMITS);
    const { error, _debug_info: info } = parseObject(reply.body.toString()) ?? {};
    if (this.#turnsToTag(check, model, reply.status, error)) return this.render(request, terms, check);
    if (reply.status !== 200) throw failure(reply.status, path, error, request, plan);
    return isObject(info) ? String(info.rendered_template ?? '') : undefined;
  }

  ping(): Promise<unknown> {
    return readVersion(this.transport);
  }

  describe({ model }: PinCheck, options?: CardOptions): Promise<ModelCard> {
    return readCard(this.transport.about(this.#judged?.target.digests), model, options);
  }

  async inventory(): Promise<Inventory> {
    const { version } = this.runtime ?? (await this.readRuntime());
    return { runtime: version, tags: await readTags(this.transport), loaded: await readLoaded(this.transport) };
  }

  async #send({ request, plan, traceparent }: Call, check: PinCheck, path: string, body: Record<string, unknown>) {
    // Whatever happens to this call, the check before it must not serve another.
    if (this.#listed) this.#listed.sentAt = 0;
    for (let tries = 1; ; tries++) {
      const model = this.#nameOf(check);
      body.model = model;
      const response = await this.transport.send({ method: 'POST', path, traceparent, body: JSON.stringify(body) });
      if (response.status === 200) return { response, model };
      const error = (await readErrorBody(response))?.error;
      if (this.#turnsToTag(check, model, response.status, error)) continue;
      if (tries < LOOKUP_TRIES && LOOKUP_FAILED.test(String(error))) continue;
      throw failure(response.status, path, error, request, plan);
    }
  }

  /** A server that checks callers lists no model that they may not use, which must not pass for drift. */
  async #checkNotHidden({ model }: Target): Promise<void> {
    const { status, body } = await readReply(this.transport, { method: 'GET', path: `/v1/models/${model}` });
    if (status !== 403) return;
    const { error } = parseObject(body.toString()) ?? {};
    const quote = isObject(error) && typeof error.message === 'string' ? clip(error.message, 1000) : undefined;
    throw new UpstreamError('denied', 'it answered forbidden', { quote, code: 'forbidden' });
  }

  #nameOf(check: PinCheck): string {
    const byTag = check.listing && this.#byTag.has(check.listing);
    return (byTag ? undefined : this.#digestName(check)) ?? check.model;
  }

  /** Whether the server did not find `sent`, a digest. The tag is then used for as long as the list stays the same. */
  #turnsToTag({ model, listing }: PinCheck, sent: string, status: number, error: unknown): boolean {
    if (!listing || sent === model || !isUnknownDigest(status, error)) return false;
    this.#byTag.add(listing);
    return true;
  }

  #judge(
    target: Target,
    { runtimeVersion, protocol }: Backend,
    { runtime, list }: Pick<Listed, 'runtime' | 'list'>,
  ): PinCheck {
    if (this.#judged?.target === target && this.#judged.list === list) return this.#judged.check;
    const { model, digests } = target;
    const { version, refusesOverflow } = runtime;
    const { listing, drift } = judgePin({ model, digests, runtimeVersion, protocol }, version, list.tags);
    if (drift) throw new UpstreamError('drift', drift.message);
    const check = {
      model: listing.name,
      digest: digests && listing.digest,
      runtime: version,
      refusesOverflow,
      listing,
    };
    this.#judged = { target, list, check };
    return check;
  }

  async readRuntime(): Promise<Runtime> {
    const version = await readVersion(this.transport);
    this.runtime = { version, refusesOverflow: refusesOverflow(version) };
    return this.runtime;
  }
}
