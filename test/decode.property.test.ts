import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { decodeMessages } from '../proxy/dialects/anthropic/decode.ts';
import * as ollama from '../proxy/dialects/ollama/decode.ts';
import { decodeChat } from '../proxy/dialects/openai/chat/decode.ts';
import { decodeCompletion } from '../proxy/dialects/openai/completions.ts';
import { decodeEmbeddings } from '../proxy/dialects/openai/embeddings.ts';
import { decodeResponse } from '../proxy/dialects/openai/responses/decode.ts';
import { ProxyError } from '../proxy/errors.ts';
import { decodeBatch } from '../proxy/services/batch/request.ts';
import { strictDecoder } from '../proxy/services/strict/request.ts';
import { forAll } from './support/property.ts';
import { damagedBody, textsOf, validBody } from './support/request-arbitraries.ts';

const decodeStrict = strictDecoder();
const pin = { model: 'tiny', context: { tokens: 4096, maxOutputTokens: 256 } };

describe.each([
  ['/api/generate', 'generate', ollama.decodeGenerate],
  ['/api/chat', 'chat', ollama.decodeChat],
  ['/api/embed', 'embed', ollama.decodeEmbed],
  ['/api/embeddings', 'embeddings', ollama.decodeEmbeddings],
  ['/v1/chat/completions', 'openaiChat', decodeChat],
  ['/v1/completions', 'completions', decodeCompletion],
  ['/v1/embeddings', 'embed', decodeEmbeddings],
  ['/v1/responses', 'responses', decodeResponse],
  ['/v1/messages', 'messages', decodeMessages],
  ['/strict', 'strict', (json) => ({ request: decodeStrict(json, pin) })],
  ['/api/v1/batch', 'batch', (json) => decodeBatch(json, 10).items[0]],
])('%s', (_, kind, decode) => {
  test('any JSON gives a request, or a refusal that blames the client', () => {
    const anyObject = fc.dictionary(fc.string(), fc.jsonValue({ maxDepth: 2 }));
    return forAll([fc.oneof({ arbitrary: damagedBody(kind), weight: 9 }, anyObject)], (body) => {
      let request;
      try {
        ({ request } = decode(body));
      } catch (error) {
        expect(error).toBeInstanceOf(ProxyError);
        expect([400, 403, 413]).toContain(error.status);
        return;
      }
      expect(['completion', 'chat', 'embedding']).toContain(request.kind);
    });
  });

  test('every text of the prompt is in the request', () =>
    forAll(
      [validBody(kind)],
      (body) => {
        // A call's arguments come as JSON text, and are passed on parsed.
        const given = textsOf(body).flatMap((text) => (text.startsWith('{"') ? textsOf(JSON.parse(text)) : text));
        const prompt = given.filter((text) => text.startsWith('«'));
        const kept = textsOf(decode(body).request).join('');
        expect(prompt.filter((text) => !kept.includes(text))).toEqual([]);
        expect(kept.split('«').length).toBe(prompt.join('').split('«').length);
      },
      100,
    ));
});
