import * as z from 'zod';
import { UpstreamError } from '../../../core/upstream/error.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import type { Embedding, Ending } from '../../inference.ts';
import { numbers } from '../reading.ts';
import { malformed } from './failure.ts';

const reply = z.object({
  data: z.array(z.object({ index: z.int().optional(), embedding: numbers })),
  usage: z.object({ prompt_tokens: z.number().optional() }).nullish(),
});

/** One vector for each input, in the order of the inputs, which need not be that of the reply. */
export function readEmbeddings(frame: JsonObject | undefined, { inputs, dimensions }: Embedding): Ending {
  const { data: answer } = reply.safeParse(frame);
  if (!answer) throw malformed();
  const byInput = new Map(answer.data.map(({ index, embedding }, position) => [index ?? position, embedding]));
  const embeddings = inputs.map((_, index) => byInput.get(index) ?? []).filter(({ length }) => length > 0);
  if (embeddings.length !== inputs.length) {
    throw new UpstreamError('incomplete', `it gave ${embeddings.length} embeddings for ${inputs.length} inputs`);
  }
  if (answer.data.length !== inputs.length) throw malformed();
  return {
    finish: 'stop',
    embeddings: dimensions ? embeddings.map((vector) => shorten(vector, dimensions)) : embeddings,
    promptTokens: answer.usage?.prompt_tokens,
    timings: {},
  };
}

/** llama-server ignores `dimensions`. This is what Ollama does with it: keep the first, and scale to length 1. */
function shorten(vector: number[], dimensions: number): number[] {
  if (vector.length <= dimensions) return vector;
  const kept = vector.slice(0, dimensions);
  const length = Math.sqrt(kept.reduce((sum, value) => sum + value * value, 0)) || 1;
  return kept.map((value) => value / length);
}
