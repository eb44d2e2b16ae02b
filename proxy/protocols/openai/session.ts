import type { Backend, Target } from '../../../core/table/table.ts';
import { askModels, openAiRoot } from '../../../core/upstream/openai-api.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import { type Chat, type Completion, type Embedding, isLoad } from '../../inference.ts';
import type { CallResult, CheckedCall, PinCheck, Protocol } from '../protocol.ts';
import { checkUnverified, nothingToLoad } from '../unverified.ts';
import { ChatAnswer } from './answer.ts';
import { readEmbeddings } from './embeddings.ts';
import { malformed, NoRoomForLimit } from './failure.ts';
import { readFrames } from './frames.ts';
import { CHAT, cannotServe, EMBEDDINGS, encodeChat, encodeEmbedding } from './request.ts';
import { checkTemplate } from './template.ts';
import { OpenAiTransport } from './transport.ts';
import { holdToPin, windowOf } from './window.ts';

export const openAi: Protocol = {
  cannotServe,
  open(dial, address) {
    const transport = new OpenAiTransport(dial, openAiRoot(address));
    return {
      transport,
      // With no pin there is nothing to check again, and a whole answer stays whole if its server has gone since.
      verify: async (target, backend, since) => since ?? verify(transport, target, backend),
      call: (call, check) => send(transport, { ...call, check }),
      ping: () => askModels(transport),
    };
  },
};

async function verify(transport: OpenAiTransport, target: Target, backend: Backend): Promise<PinCheck> {
  const check = checkUnverified(target, backend);
  const window = windowOf(target.model, await askModels(transport, backend.query));
  return { ...check, refusesOverflow: backend.refusesOverflow ?? false, window };
}

async function send(transport: OpenAiTransport, call: CheckedCall): Promise<CallResult> {
  const { request, plan } = call;
  if (isLoad(request)) return nothingToLoad(request.kind === 'embedding' ? EMBEDDINGS : CHAT);
  if (request.kind === 'embedding') return embed(transport, request, call);
  if (request.kind === 'chat') await checkTemplate(transport, request, call);
  try {
    return await chat(transport, request, call, plan.outputTokens);
  } catch (error) {
    if (!(error instanceof NoRoomForLimit)) throw error;
    // Again with no output limit: the window then bounds the answer, and a prompt that is too long is refused.
    return await chat(transport, request, call);
  }
}

async function chat(transport: OpenAiTransport, request: Chat | Completion, call: CheckedCall, maxTokens?: number) {
  const encoded = encodeChat(request, call, maxTokens);
  const answer = new ChatAnswer(request.logprobs);
  for await (const frames of readFrames(transport, encoded, call, () => answer.heldBytes)) {
    const outputs = answer.read(frames);
    if (outputs.length > 0) await call.write(outputs);
  }
  const { last, ending } = answer.end(call.plan);
  return { last, ending: holdToPin(ending, call), api: encoded.route, options: encoded.options };
}

async function embed(transport: OpenAiTransport, request: Embedding, call: CheckedCall): Promise<CallResult> {
  const encoded = encodeEmbedding(request, call);
  let reply: JsonObject | undefined;
  for await (const [only, ...more] of readFrames(transport, encoded, call)) {
    if (reply || more.length > 0) throw malformed();
    reply = only;
  }
  const ending = holdToPin(readEmbeddings(reply, request), call);
  return { last: [], ending, api: encoded.route, options: encoded.options };
}
