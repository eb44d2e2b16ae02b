import type { Ending } from '../../proxy/inference.ts';
import { RUNNER_DIED } from '../../proxy/protocols/ollama/failure.ts';

/** Quotes inside a JSON string are escaped, so what a model writes as text matches none of these. */
const FIELDS = new RegExp(
  [
    String.raw`"(?:prompt_eval_count|prompt_tokens|input_tokens)":(?<prompt>\d{1,9})[,}]`,
    String.raw`"(?:eval_count|completion_tokens|output_tokens)":(?<output>\d{1,9})[,}]`,
    '"(?:done|finish|stop)_reason":"(?<reason>[a-z_]{1,16})"',
    '"(?:response|content|thinking|reasoning|text|delta|partial_json)":"[^"]',
  ].join('|'),
  'g',
);
const ERROR = /"(?:error|message)":"((?:[^"\\]|\\.){0,500})/;
/** Longer than any match. */
const OVERLAP = 48;
const FINISHES = new Map<string, Ending['finish']>([
  ['length', 'length'],
  ['max_tokens', 'length'],
  ['load', 'load'],
  ['unload', 'unload'],
]);

/** Reads the counts of an answer in any of Ollama's APIs as it goes by, and holds none of it. */
export class TokenCount {
  /** Pieces of text, of a token or more each. */
  pieces = 0;
  /** Ollama said that the runner died. */
  crashed = false;
  #prompt: number | undefined;
  #output: number | undefined;
  #finish: Ending['finish'] = 'stop';
  #tail = '';

  add(more: string): void {
    const text = this.#tail + more;
    for (const { 0: match, index, groups: { prompt, output, reason } = {} } of text.matchAll(FIELDS)) {
      if (index + match.length <= this.#tail.length) continue;
      if (prompt) this.#prompt = Number(prompt) || undefined;
      else if (output) this.#output = Number(output);
      else if (reason) this.#finish = FINISHES.get(reason) ?? 'stop';
      else {
        this.pieces += 1;
        // The true counts follow the last piece. Earlier ones may be the client's own, as /v1/responses repeats its schemas.
        this.#prompt = this.#output = undefined;
      }
    }
    this.crashed ||= more.includes('"error":') && RUNNER_DIED.test(ERROR.exec(more)?.[1] ?? '');
    this.#tail = text.slice(-OVERLAP);
  }

  /** An answer that broke off has no counts. */
  get ending(): Ending {
    return { finish: this.#finish, promptTokens: this.#prompt, outputTokens: this.#output || this.pieces, timings: {} };
  }
}
