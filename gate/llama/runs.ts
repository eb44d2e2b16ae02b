// llama.cpp splits text for most tokenizers with a regular expression that takes a stack frame for each character.

import type { ModelHeader } from '../../core/llama/header.ts';
import { unsupported } from '../../core/upstream/error.ts';

/** A stack of 8 MiB holds over 20,000, and one match may join two runs. */
export const MAX_RUN = 10_000;
/** SentencePiece, WordPiece and Unigram, which use none. */
const WITHOUT_EXPRESSION = ['llama', 'bert', 't5'];
const KINDS = {
  letters: String.raw`[\p{L}\p{M}\u3040-\u30ff]`,
  digits: String.raw`\p{N}`,
  'spaces or line breaks': String.raw`[\s\x85]`,
  symbols: String.raw`[^ \p{L}\p{N}]`,
};
/** Each is tried only where a run begins, so that the search is linear. */
const RUNS = Object.entries(KINDS).map(([kind, one]) => ({
  kind,
  run: new RegExp(`(?<!${one})${one}{${MAX_RUN + 1}}`, 'u'),
}));

/** Throws if tokenizing the text could kill the server. */
export function checkRuns(text: string, header: ModelHeader | undefined): void {
  if (text.length <= MAX_RUN || WITHOUT_EXPRESSION.includes(String(header?.info['tokenizer.ggml.model']))) return;
  const found = RUNS.find(({ run }) => run.test(text));
  if (!found) return;
  throw unsupported(
    `the text has over ${MAX_RUN} ${found.kind} in a row, which could crash llama-server's tokenizer: break them up`,
  );
}
