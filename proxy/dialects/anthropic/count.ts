import type { JsonObject } from '../../../core/util/json.ts';
import type { Chat } from '../../inference.ts';
import type { Encoder } from '../../listeners/http/encoder.ts';
import type { Decoded } from '../dialect.ts';
import { decodeMessages } from './decode.ts';

export function decodeCount(json: JsonObject): Decoded<Chat> {
  const { model, request } = decodeMessages(json);
  // Demanding a call changes the answer, and not the prompt.
  return { model, request: { ...request, stream: false, mustCall: false, countOnly: true } };
}

export function countEncoder(): Encoder {
  return {
    whole: ({ ending, provenance }) => ({ input_tokens: ending.promptTokens, inference_provenance: provenance }),
  };
}
