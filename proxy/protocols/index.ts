import type { Backend } from '../../core/table/table.ts';
import { jsonLines } from './json-lines/session.ts';
import { ollama, ollamaByTag } from './ollama/session.ts';
import { openAi } from './openai/session.ts';
import type { Protocol } from './protocol.ts';

export const PROTOCOLS: Record<Backend['protocol'], Protocol> = {
  Ollama: ollama,
  OpenAI: openAi,
  JsonLines: jsonLines,
  LlamaServer: ollamaByTag,
};
