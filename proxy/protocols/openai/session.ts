import type { Backend, Target } from '../../../core/table/table.ts';
import { askModels, openAiRoot } from '../../../core/upstream/openai-api.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import { type Chat, type Completion, type Embedding, isLoad } from '../../inference.ts';
import type { Call, CallResult, CheckedCall, PinCheck, Protocol, Session } from '../protocol.ts';
import { checkUnverified, nothingToLoad } from '../unverified.ts';
import { ChatAnswer } from './answer.ts';
import { readEmbeddings } from './embeddings.ts';
import { malformed, NoRoomForLimit } from './failure.ts';
import { readFrames } from './frames.ts';
import { windowOf } from './models.ts';
import { CHAT, cannotServe, EMBEDDINGS, encodeChat, encodeEmbedding } from './request.ts';
import { checkTemplate } from './template.ts';
import { OpenAiTransport } from './transport.ts';
import { holdToPin } from './window.ts';

export const openAi: Protocol = {
  cannotServe,
  open: (dial, address) => new OpenAiSession(new OpenAiTransport(dial, openAiRoot(address))),
};

class OpenAiSession implements Session {
  readonly transport: OpenAiTransport;

  constructor(transport: OpenAiTransport) {
    this.transport = transport;
  }

  async verify(target: Target, backend: Backend, since?: PinCheck): Promise<PinCheck> {
    // With no pin there is nothing to check again, and a whole answer stays whole if its server has gone since.
    if (since) return since;
    const check = checkUnverified(target, backend);
    const window = windowOf(target.model, await askModels(this.transport, backend.query));
    return { ...check, refusesOverflow: backend.refusesOverflow ?? false, window };
  }

  async call(sent: Call, check: PinCheck): Promise<CallResult> {
    const call = { ...sent, check };
    const { request, plan } = call;
    if (isLoad(request)) return nothingToLoad(request.kind === 'embedding' ? EMBEDDINGS : CHAT);
    if (request.kind === 'embedding') return this.#embed(request, call);
    if (request.kind === 'chat') await checkTemplate(this.transport, request, call);
    try {
      return await this.#chat(request, call, plan.outputTokens);
    } catch (error) {
      if (!(error instanceof NoRoomForLimit)) throw error;
      // Again with no output limit: the window then bounds the answer, and a prompt that is too long is refused.
      return await this.#chat(request, call, undefined);
    }
  }

  ping(): Promise<unknown> {
    return askModels(this.transport);
  }

  async #chat(request: Chat | Completion, call: CheckedCall, maxTokens: number | undefined): Promise<CallResult> {
    const encoded = encodeChat(request, call, maxTokens);
    const answer = new ChatAnswer(request.logprobs);
    for await (const frames of readFrames(this.transport, encoded, call, () => answer.heldBytes)) {
      const outputs = answer.read(frames);
      if (outputs.length > 0) await call.write(outputs);
    }
    const { last, ending } = answer.end(call.plan);
    return { last, ending: holdToPin(ending, call), api: encoded.route, options: encoded.options };
  }

  async #embed(request: Embedding, call: CheckedCall): Promise<CallResult> {
    const encoded = encodeEmbedding(request, call);
    let reply: JsonObject | undefined;
    for await (const [only, ...more] of readFrames(this.transport, encoded, call)) {
      if (reply || more.length > 0) throw malformed();
      reply = only;
    }
    const ending = holdToPin(readEmbeddings(reply, request), call);
    return { last: [], ending, api: encoded.route, options: encoded.options };
  }
}
