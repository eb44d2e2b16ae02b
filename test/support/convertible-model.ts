import { BASE_TOKENS, END, llamaGguf, WIDTH } from '../../scripts/lab/gguf-llama.ts';
import { libraryModel } from './library-model.ts';

/** Ollama 0.40.0 takes it for an older build of Llama 3, by three of its tokens, and converts it when it loads it. */
export function convertibleModel() {
  const places = { 128001: END, 128006: '<|start_header_id|>', 128009: '<|eot_id|>' };
  const first = BASE_TOKENS.filter((token) => token !== END);
  const tokens = Array.from({ length: 128_010 }, (_, id) => first[id] ?? places[id] ?? `filler${id}`);
  const row = Array.from({ length: WIDTH }, (_, at) => Math.sin(at) / 10);
  const gguf = llamaGguf({ tokens, contextLength: 8192, embed: () => row, unembed: () => row, layer: () => row });
  return libraryModel(9, 0, { gguf });
}
