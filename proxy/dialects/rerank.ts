// Reranking, in the two forms that llama-server takes: Jina's and Cohere's, and that of Text Embeddings Inference.

import * as z from 'zod';
import type { JsonObject } from '../../core/util/json.ts';
import { invalid } from '../errors.ts';
import type { Embedding } from '../inference.ts';
import type { Handler, HttpApi } from '../listeners/http/api.ts';
import type { Encoder } from '../listeners/http/encoder.ts';
import { nonEmpty, struct } from './common/fields.ts';
import { errorBody } from './openai/wire.ts';
import { decode, listOf, modelName } from './schema.ts';

interface RerankRequest {
  /** TEI's requests name none, and mean the default. */
  model: string | undefined;
  request: Embedding;
  topN: number | undefined;
  /** It came with `texts`, and gets a bare list. */
  isTei: boolean;
  returnsText: boolean;
}

/** Cohere's first API takes a document as an object too. */
const document = z.union(
  [z.string(), z.strictObject({ text: z.string() }).transform(({ text }) => text)],
  'must be text',
);

const rerankBody = struct({
  model: modelName.optional(),
  query: z.string(),
  documents: nonEmpty(listOf(document)).optional(),
  texts: nonEmpty(listOf(z.string())).optional(),
  top_n: z.int().min(0).optional(),
  return_text: z.boolean().optional(),
  return_documents: z.boolean().optional(),
});

const handler: Handler = async (exchange) => {
  const decoded = decodeRerank(await exchange.json());
  const { model } = exchange.context.resolve(decoded.model).model;
  await exchange.respond(decoded.request, rerankEncoder({ ...decoded, model: decoded.model ?? model }));
};

export const rerank: HttpApi = {
  routes: Object.fromEntries(
    ['/v1/rerank', '/rerank', '/v1/reranking', '/reranking'].map((path) => [`POST ${path}`, handler]),
  ),
  error: errorBody,
};

function decodeRerank(json: JsonObject): RerankRequest {
  const { model, query, documents, texts, top_n, return_text, return_documents } = decode(rerankBody, json);
  const inputs = documents ?? texts;
  if (!inputs || (documents && texts)) throw invalid('give one of documents and texts');
  return {
    model,
    request: { kind: 'embedding', query, inputs },
    topN: top_n,
    isTei: texts !== undefined,
    returnsText: Boolean(texts ? return_text : return_documents),
  };
}

function rerankEncoder({ model, request: { inputs }, topN, isTei, returnsText }: RerankRequest): Encoder {
  return {
    whole({ ending: { embeddings = [], promptTokens = 0 }, provenance }) {
      const scored = embeddings.map(([score = 0], index) => ({
        index,
        score,
        text: returnsText ? inputs[index] : undefined,
      }));
      const best = scored.sort((a, b) => b.score - a.score).slice(0, topN);
      if (isTei) return best;
      return {
        model,
        object: 'list',
        usage: { prompt_tokens: promptTokens, total_tokens: promptTokens },
        results: best.map(({ index, score, text }) => ({
          index,
          relevance_score: score,
          document: returnsText ? { text } : undefined,
        })),
        inference_provenance: provenance,
      };
    },
  };
}
