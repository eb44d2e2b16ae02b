import * as z from 'zod';
import { samplingOf, samplingShape } from '../../core/table/sampling.ts';
import type { ProxyError } from '../errors.ts';
import { readJson } from '../listeners/read-json.ts';
import type { LineProtocol } from '../listeners/socket/connection.ts';
import type { RequestContext } from '../pipeline/context.ts';
import { infer } from '../pipeline/pipeline.ts';
import { stopTexts } from './common/fields.ts';
import { guarded } from './common/guarded.ts';
import { decode, modelName } from './schema.ts';

const DEFAULT_OUTPUT_TOKENS = 128;

const line = guarded({
  ...samplingShape,
  stop: stopTexts,
  prompt: z.string().min(1, 'must not be empty'),
  max_tokens: z.int().min(1).nullish(),
  model: modelName.nullish(),
  backend: z.string().nullish(),
});

export const jsonLines: LineProtocol = { answer: answerLine, failure: failureLine };

async function answerLine(context: RequestContext, bytes: Buffer): Promise<string> {
  const { prompt, max_tokens, model, backend, ...rest } = decode(
    line,
    readJson(bytes, context.state.limits.jsonDepth, context.memory),
  );
  context.options.only = backend || undefined;
  context.resolve(model ?? undefined);
  const outputTokens = max_tokens ?? DEFAULT_OUTPUT_TOKENS;
  const { output, ending, provenance } = await infer(context, {
    kind: 'completion',
    stream: false,
    prompt,
    outputTokens,
    sampling: samplingOf(rest),
  });
  return JSON.stringify({
    text: output.text,
    tokens: ending.outputTokens ?? 0,
    tps: provenance.tokens_per_second ?? 0,
    backend: provenance.backend,
    latency_ms: provenance.latency_ms,
    finish_reason: ending.finish,
    inference_provenance: provenance,
  });
}

/** Callers take the bytes `text` anywhere in a line for success, so here they are spelt with an escape. */
function failureLine({ message, code }: ProxyError): string {
  const json = JSON.stringify({ error: message, code, tokens: 0, tps: 0, backend: 'none', latency_ms: 0 });
  // The x is escaped and not the first t, which may belong to a `\t`.
  return json.replace(/(?<=te)x(?=t)/g, '\\u0078');
}
