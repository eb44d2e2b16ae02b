import type { Backend } from '../../core/table/table.ts';
import { isCount, isRerank } from '../inference.ts';
import { jsonLines } from './json-lines/session.ts';
import { ollama, ollamaByTag } from './ollama/session.ts';
import { openAi } from './openai/session.ts';
import type { Protocol } from './protocol.ts';

export const PROTOCOLS: Record<Backend['protocol'], Protocol> = {
  Ollama: answersOnly(ollama),
  OpenAI: answersOnly(openAi),
  JsonLines: answersOnly(jsonLines),
  // What stands before llama-server speaks Ollama's API.
  LlamaServer: ollamaByTag,
};

/** Only a server whose files and tokenizer are known can rerank or count exactly. */
export function answersOnly({ open, cannotServe }: Protocol): Protocol {
  const needs = (what: string) => `${what} needs a backend with protocol LlamaServer and a digest`;
  return {
    open,
    cannotServe(request) {
      if (isCount(request)) return needs('counting tokens');
      return isRerank(request) ? needs('reranking') : cannotServe(request);
    },
  };
}
