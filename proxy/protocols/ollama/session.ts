import type { Backend, Target } from '../../../core/table/table.ts';
import { Connection } from '../../../core/upstream/connection.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { ACCEPT_HEADER } from '../../../core/upstream/gate-terms.ts';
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
import { judgePin, refusesOverflow, runtimeDrift, sameListing } from '../../../core/upstream/pin.ts';
import type { UpstreamResponse } from '../../../core/upstream/response.ts';
import { type HttpClient, type HttpRequest, readReply } from '../../../core/upstream/short-reply.ts';
import { isObject, parseObject } from '../../../core/util/json.ts';
import { LineSplitter } from '../../../core/util/lines.ts';
import { callGate } from '../../../sidecar/gate-client.ts';
import type { Chat, Output } from '../../inference.ts';
import { readErrorBody } from '../error-body.ts';
import type { Call, CallResult, Inventory, PinCheck, Plan, Protocol, Purpose, Session } from '../protocol.ts';
import { readSize } from '../read-size.ts';
import { AnswerReader } from './answer.ts';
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

/** It never asks by digest. For a gate with the store, which sees every move of a tag on disk. */
export const ollamaByTag: Protocol = {
  ...ollama,
  open: (dial, address) => new OllamaSession(new Connection(dial, address), () => undefined),
};

class OllamaSession implements Session {
  readonly transport: Connection;
  /** Asked once: another version means another process, and so another connection. */
  #runtime: Runtime | undefined;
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

  async verify(target: Target, backend: Backend, since?: PinCheck, { forCall }: Purpose = {}): Promise<PinCheck> {
    if (since?.byGate) return since;
    const runtime = this.#runtime ?? (await this.#readRuntime());
    if (forCall && this.transport.isGate) return leftToGate(target, backend, runtime);
    const sentAt = performance.now();
    const list = await readTagList(this.#about(target), this.#listed?.list);
    // Behind a balancer of requests, a gate's list says nothing of whoever would get the prompt.
    if (forCall && this.transport.isGate) return leftToGate(target, backend, runtime);
    this.#listed = { runtime, list, sentAt, answeredAt: performance.now() };
    const check = this.#judge(target, backend, this.#listed);
    if (target.digests && since?.listing && check.listing && !sameListing(since.listing, check.listing)) {
      throw new UpstreamError('drift', `${target.model} was re-pointed while it answered`);
    }
    return check;
  }

  recall(target: Target, backend: Backend, since: number): PinCheck | undefined {
    const listed = this.#listed;
    const current =
      listed && !this.transport.isGate && listed.sentAt > since && performance.now() - listed.answeredAt < RECALL_MS;
    return current ? this.#judge(target, backend, listed) : undefined;
  }

  call(call: Call): AsyncGenerator<Output[], CallResult> {
    return call.terms ? callGate(this.transport, call, call.terms) : this.#callOllama(call);
  }

  async *#callOllama(call: Call): AsyncGenerator<Output[], CallResult> {
    const { request, plan, check, traceparent, meter } = call;
    const { path, options, body } = encodeRequest(call, call.backend.stallTimeoutMs !== undefined);
    const { response, model } = await this.#send(call, { method: 'POST', path, traceparent }, body);

    const splitter = new LineSplitter();
    const answer = new AnswerReader(request, plan, ({ error }) => failure(200, path, error, request, plan));
    const size = readSize(request);
    for (let chunk = await response.read(size); chunk; chunk = await response.read(size)) {
      meter.count(chunk.length, splitter.pendingBytes + chunk.length);
      const outputs = answer.read(splitter.push(chunk));
      if (outputs.length > 0) yield outputs;
    }
    const result = answer.end(splitter.end());
    return { api: path, options, ...result, model: result.model === model ? check.model : result.model };
  }

  /** With the options of a real call, since Ollama loads the model for this. One too old to know it gives a token. */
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
    return readCard(this.#about(this.#judged?.target), model, options);
  }

  async inventory(): Promise<Inventory> {
    const { version } = this.#runtime ?? (await this.#readRuntime());
    return { runtime: version, tags: await readTags(this.transport), loaded: await readLoaded(this.transport) };
  }

  /** A gate then answers of the version that it would give this sidecar's prompts. */
  #about(target: Target | undefined): HttpClient {
    const { transport } = this;
    if (!transport.isGate || !target?.digests) return transport;
    const headers = { [ACCEPT_HEADER]: target.digests.join() };
    return {
      credential: transport.credential,
      send: (request) => transport.send({ ...request, headers }),
      close: (reason) => transport.close(reason),
    };
  }

  async #send(
    { request, plan, check }: Call,
    http: HttpRequest,
    body: object,
  ): Promise<{ response: UpstreamResponse; model: string }> {
    // Whatever happens to this call, the check before it must not serve another.
    if (this.#listed) this.#listed.sentAt = 0;
    for (let tries = 1; ; tries++) {
      const model = this.#nameOf(check);
      const response = await this.transport.send({ ...http, body: JSON.stringify({ ...body, model }) });
      if (response.status === 200) return { response, model };
      const error = (await readErrorBody(response))?.error;
      if (this.#turnsToTag(check, model, response.status, error)) continue;
      if (tries < LOOKUP_TRIES && LOOKUP_FAILED.test(String(error))) continue;
      throw failure(response.status, http.path, error, request, plan);
    }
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

  #judge(target: Target, { runtimeVersion }: Backend, { runtime, list }: Listed): PinCheck {
    if (this.#judged?.target === target && this.#judged.list === list) return this.#judged.check;
    const { model, digests } = target;
    const { version, refusesOverflow } = runtime;
    const { listing, drift } = judgePin({ model, digests, runtimeVersion }, version, list.tags);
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

  async #readRuntime(): Promise<Runtime> {
    const version = await readVersion(this.transport);
    this.#runtime = { version, refusesOverflow: refusesOverflow(version) };
    return this.#runtime;
  }
}

function leftToGate({ model }: Target, { runtimeVersion }: Backend, { version, refusesOverflow }: Runtime): PinCheck {
  const drift = runtimeDrift(version, runtimeVersion);
  if (drift) throw new UpstreamError('drift', drift.message);
  return { model, digest: null, runtime: version, refusesOverflow, byGate: true };
}
