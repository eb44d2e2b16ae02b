import type { Backend } from '../../core/table/schema.ts';
import { isUpstreamError, recover, UpstreamError, unsupported } from '../../core/upstream/error.ts';
import type { ModelCard } from '../../core/upstream/ollama-api.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import type { Chat, Ending, Inference, Timings } from '../../proxy/inference.ts';
import { isLoad, isRerank, isUnload } from '../../proxy/inference.ts';
import { nanoseconds } from '../../proxy/protocols/openai/answer.ts';
import type { Call, CallResult, PinCheck, Plan, Protocol, Session } from '../../proxy/protocols/protocol.ts';
import { nothingToLoad } from '../../proxy/protocols/unverified.ts';
import { readProps, UNTIMED } from './api.ts';
import { chatBody, generate } from './generate.ts';
import type { Hold } from './host.ts';
import { identityOf } from './instance.ts';
import { ModelClient } from './model-client.ts';
import type { ServedModel } from './served-model.ts';
import { cardOf } from './served-model.ts';
import { LlamaTransport } from './transport.ts';
import { embedInputs, rerankInputs } from './vectors.ts';

/** What a router says when its child has died under a request. */
const CHILD_DIED = /^proxy error\b/;

export const llamaServer: Protocol = {
  cannotServe: () => undefined,
  open: (dial, address) => new LlamaSession(new LlamaTransport(dial, address)),
};

/** One connection to llama-server. The gate's check of the pin tells it which model, and which process, it is for. */
export class LlamaSession implements Session {
  readonly transport: LlamaTransport;
  readonly loadsToCheck = true;
  model: ServedModel | undefined;
  /** Undefined for a question. */
  hold: Hold | undefined;
  backend: Backend | undefined;

  constructor(transport: LlamaTransport) {
    this.transport = transport;
  }

  verify(): Promise<PinCheck> {
    throw new Error('llama-server reports no digest');
  }

  async call(call: Call, check: PinCheck): Promise<CallResult> {
    const { request } = call;
    const server = this.#server();
    if (isUnload(request)) return this.#unload();
    if (isLoad(request)) return nothingToLoad('/props');
    checkPurpose(request, server.model);
    const began = performance.now();
    try {
      const vectors = isRerank(request) ? rerankInputs : embedInputs;
      const result = await (request.kind === 'embedding'
        ? vectors(server, request, call)
        : generate(server, request, { ...call, check }));
      result.ending.timings = completed(result.ending, performance.now() - began);
      // The server's own name for the model says nothing of its files.
      return Object.assign(result, { model: check.model });
    } catch (error) {
      throw await this.#explain(error, server);
    }
  }

  async render(chat: Chat, plan: Plan, check: PinCheck): Promise<string | undefined> {
    const { backend } = this;
    if (!backend || this.model?.header?.purpose === 'embedding' || this.model?.header?.purpose === 'rerank')
      return undefined;
    const body = chatBody(chat, { plan: { ...plan, format: undefined, think: undefined }, backend, check });
    // The caller takes this kind for an error that the template has raised.
    const raised = recover(['unsupported'], ({ message, details }) =>
      Promise.reject(new UpstreamError('rejected', message, details)),
    );
    return this.#server().render(body).catch(raised);
  }

  ping(): Promise<unknown> {
    return readReply(this.transport, { method: 'GET', path: '/health' });
  }

  async describe(): Promise<ModelCard> {
    if (!this.model) throw new Error('the pin has not been checked');
    return cardOf(this.model);
  }

  #server(): ModelClient {
    if (!this.hold) throw new Error('the pin has not been checked');
    return new ModelClient(this.transport, this.hold);
  }

  #unload(): CallResult {
    if (!this.hold?.unload) throw unsupported('keep_alive: only a llama-server that is a router unloads a model');
    this.hold.unload();
    return { last: [], ending: { finish: 'unload', timings: {}, embeddings: [] }, api: '/models/unload', options: {} };
  }

  /** A child's death shows only as an answer that its parent breaks off, in words that are not JSON. */
  async #explain(error: unknown, { instance: { address, identity } }: ModelClient): Promise<unknown> {
    if (!address.isChild || !isUpstreamError(error, 'error', 'incomplete') || this.transport.signal.aborted)
      return error;
    const isGone = () =>
      readProps(this.transport, address, UNTIMED).then(
        (props) => identityOf(props) !== identity,
        () => true,
      );
    if (!CHILD_DIED.test(error.details.quote ?? '') && !(await isGone())) return error;
    return new UpstreamError('error', "the model's process died", { crashed: true });
  }
}

/** Ollama's clients expect every time. llama-server counts the first token's with the prompt, and gives it a microsecond. */
function completed({ timings, outputTokens }: Ending, ms: number): Timings {
  const total = nanoseconds(ms) ?? 0;
  const output = outputTokens === 1 ? Math.max(0, total - (timings.prompt ?? 0)) : timings.output;
  return { total, load: 0, prompt: timings.prompt, output };
}

/** llama-server runs any model in any way that it was started for, and answers 200 with numbers that mean nothing. */
function checkPurpose(request: Inference, { header }: ServedModel): void {
  const purpose = header?.purpose;
  if (isRerank(request)) {
    if (purpose === 'rerank') return;
    throw unsupported(
      `the model is not ${purpose ? 'a' : 'known to be a'} reranker, and its scores would mean nothing`,
    );
  }
  if (purpose === 'rerank') throw unsupported('the model is a reranker, and can do nothing else');
  if (purpose === 'embedding' && request.kind !== 'embedding')
    throw unsupported('the model gives embeddings, and does not support generate or chat');
}
