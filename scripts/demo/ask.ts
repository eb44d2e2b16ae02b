import { request } from 'undici';
import type { Provenance } from '../../proxy/pipeline/provenance.ts';
import { LLAMA_MODEL, MODEL, WINDOW } from './environment.ts';
import { transcript, wrap } from './print.ts';

export const QUESTION = 'What is the capital of France?';

export interface Answer {
  status: number;
  code: string | undefined;
  response?: string;
  error?: string;
  prompt_eval_count?: number;
  inference_provenance?: Provenance;
}

/** Sends a prompt as any Ollama client would, and shows the exchange. */
export async function ask(url: string, prompt: string, model = MODEL): Promise<Answer> {
  const options = { num_ctx: WINDOW, num_predict: 24, temperature: 0, stop: ['.'] };
  const { statusCode, headers, body } = await request(`${url}/api/generate`, {
    method: 'POST',
    body: JSON.stringify({ model, prompt, stream: false, options }),
    reset: true,
  });
  const reply: Answer = {
    ...((await body.json()) as object),
    status: statusCode,
    code: headers['modelpin-error']?.toString(),
  };
  const shown = prompt.length > 60 ? `${prompt.slice(0, 28)} … ${prompt.slice(-24)}` : prompt;
  transcript(`POST ${url}/api/generate  "${shown}"`, describe(reply));
  return reply;
}

function describe({ status, code, response, error, prompt_eval_count, inference_provenance: source }: Answer): string {
  if (error) return wrap(`${status} ${code ?? ''}\n${error}`);
  const rows = [
    [String(status), JSON.stringify(response?.trim())],
    ['prompt', `${prompt_eval_count} tokens read`],
    ...(source ? provenanceRows(source) : []),
  ];
  return rows.map(([label = '', value]) => `${label.padEnd(10)}${value}`).join('\n');
}

function provenanceRows({
  model,
  backend,
  runtime,
  model_digest,
  verified,
  admission,
  context_tokens,
  fallback,
}: Provenance): string[][] {
  return [
    ['backend', `${backend}, ${model === LLAMA_MODEL ? 'llama-server' : 'Ollama'} ${runtime}`],
    ['digest', `${model_digest}${verified === 'weights' ? ', weights hashed' : ''}`],
    ['window', `${context_tokens} tokens, ${admission} admission`],
    ...(fallback ?? []).map((setback) => ['fallback', `passed over ${setback.backend}: ${setback.reason}`]),
  ];
}
