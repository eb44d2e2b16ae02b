// The requests whose replies `ollama-record.ts` keeps. A request is as the sidecar would send it.
import { tinyGguf } from './gguf.ts';
import { str } from './gguf-format.ts';
import { withMetadata } from './model-metadata.ts';
import type { Ollama } from './ollama.ts';
import { isAtLeast } from './ollama-versions.ts';

export interface Case {
  path: string;
  body?: Record<string, unknown>;
  /** The runner is killed once the answer has begun. */
  killsRunner?: true;
  /** The oldest version whose recording has it. */
  since?: string;
  prepare?(ollama: Ollama): Promise<unknown>;
}

export const WINDOW = 512;
export const MODELS = ['go', 'jinja', 'embedder'];

/** Ollama knows this one, and gives the model a Go template in its place. */
const JINJA_CHATML = `{% for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}<|im_end|>
{% endfor %}<|im_start|>assistant
`;

/** Ollama has no Go template like this one, so the runner renders it. */
export const OWN_JINJA = `A preamble that only this template has, and that no Go template of Ollama's resembles.
{% for message in messages %}[{{ message.role }}] {{ message.content }}
{% endfor %}[assistant]`;

export async function createModels(ollama: Ollama): Promise<void> {
  await ollama.create('go', { gguf: tinyGguf() });
  const gguf = withMetadata(tinyGguf(), { 'tokenizer.chat_template': str(JINJA_CHATML) });
  await ollama.create('jinja', { gguf, template: null });
  await ollama.create('embedder', { gguf: tinyGguf({ embedding: true }) });
}

const tokens = (count: number): string => ' the'.repeat(count);

function ask(route: string, model: string, text: string, fields: object = {}, options: object = {}): Case {
  const input = route === 'chat' ? { messages: [{ role: 'user', content: text }] } : { prompt: text };
  const settings = { truncate: false, shift: false, options: { num_ctx: WINDOW, temperature: 0, ...options } };
  return { path: `/api/${route}`, body: { model, ...input, stream: false, ...settings, ...fields } };
}

function embed(route: string, model: string, text: string): Case {
  const input = route === 'embed' ? { input: text, truncate: false } : { prompt: text };
  return { path: `/api/${route}`, body: { model, ...input, options: { num_ctx: WINDOW } } };
}

function listCases(): Record<string, Case> {
  const cases: Record<string, Case> = { version: { path: '/api/version' }, tags: { path: '/api/tags' } };
  for (const model of MODELS) cases[`show ${model}`] = { path: '/api/show', body: { model } };

  for (const model of ['go', 'jinja']) {
    for (const route of ['generate', 'chat']) {
      const stream = { stream: true };
      // The template adds 19 tokens.
      cases[`${route} ${model}: overflow`] = ask(route, model, tokens(900));
      cases[`${route} ${model}: streamed overflow`] = ask(route, model, tokens(900), stream);
      cases[`${route} ${model}: one token`] = ask(route, model, 'Hi', {}, { num_predict: 1 });
      cases[`${route} ${model}: whole stream`] = ask(route, model, 'Hello', stream, { stop: ['o'], num_predict: 30 });
      cases[`${route} ${model}: full window`] = ask(route, model, tokens(490), stream);
    }
    const endless = ask('chat', model, 'Go on', { stream: true }, { num_ctx: 8192 });
    cases[`chat ${model}: killed runner`] = { ...endless, killsRunner: true };
  }
  cases['chat go: invalid think level'] = ask('chat', 'go', 'Think', { think: 'utmost' });
  cases['chat: missing model'] = ask('chat', 'missing', 'Anyone there?');
  cases['embed: missing model'] = embed('embed', 'missing', 'Anyone there?');

  for (const route of ['embed', 'embeddings']) {
    cases[`${route}: chat model`] = embed(route, 'go', 'Hello');
    for (const count of [1, WINDOW - 2, WINDOW - 1, WINDOW, WINDOW + 1]) {
      cases[`${route}: length ${count}`] = embed(route, 'embedder', tokens(count));
    }
  }
  cases.ps = { path: '/api/ps' };
  const gguf = withMetadata(tinyGguf(), { 'tokenizer.chat_template': str(OWN_JINJA) });
  const prepare = (ollama: Ollama) => ollama.create('own', { gguf, template: null });
  cases['show own'] = { path: '/api/show', body: { model: 'own' }, since: '0.40', prepare };
  return cases;
}

export const CASES = listCases();

export function casesOf(version: string): [string, Case][] {
  return Object.entries(CASES).filter(([, { since }]) => !since || isAtLeast(version, since));
}
