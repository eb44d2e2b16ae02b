import type { CreateEmbeddingResponse, Embedding as Vector } from 'openai/resources/embeddings';
import * as z from 'zod';
import type { JsonObject } from '../../../core/util/json.ts';
import { invalid } from '../../errors.ts';
import type { Embedding } from '../../inference.ts';
import type { Encoder } from '../../listeners/http/encoder.ts';
import { struct } from '../common/fields.ts';
import type { Decoded } from '../dialect.ts';
import { decode, modelName } from '../schema.ts';
import { texts } from './fields.ts';

export interface EmbeddingRequest extends Decoded<Embedding> {
  encoding: 'float' | 'base64';
}

/** The SDK's type is of what it returns, once it has decoded base64. */
type VectorList = Omit<CreateEmbeddingResponse, 'data'> & {
  data: (Omit<Vector, 'embedding'> & { embedding: number[] | string })[];
};

const embeddingsBody = struct({
  model: modelName,
  input: texts,
  dimensions: z.int().min(1).optional(),
  encoding_format: z.enum(['float', 'base64']).default('float'),
});

export function decodeEmbeddings(json: JsonObject): EmbeddingRequest {
  const { model, input, dimensions, encoding_format } = decode(embeddingsBody, json);
  return { model, encoding: encoding_format, request: { kind: 'embedding', inputs: input, dimensions } };
}

export function embeddingsEncoder({ model, request: { dimensions }, encoding }: EmbeddingRequest): Encoder {
  return {
    whole({ ending: { embeddings = [], promptTokens = 0 }, provenance }) {
      // Ollama ignores a length that its model cannot reach, and the client has sized an index by it.
      const width = embeddings[0]?.length;
      if (dimensions && width !== dimensions)
        throw invalid(`dimensions: the backend gives ${width}, not ${dimensions}`);
      const list: VectorList = {
        object: 'list',
        model,
        data: embeddings.map((vector, index) => ({
          object: 'embedding',
          index,
          embedding: encoding === 'base64' ? packed(vector) : vector,
        })),
        usage: { prompt_tokens: promptTokens, total_tokens: promptTokens },
      };
      return { ...list, inference_provenance: provenance };
    },
  };
}

/** 32-bit floats, little-endian on any machine. */
function packed(vector: number[]): string {
  const bytes = Buffer.alloc(vector.length * 4);
  for (const [index, value] of vector.entries()) bytes.writeFloatLE(value, index * 4);
  return bytes.toString('base64');
}
