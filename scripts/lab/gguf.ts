import { chatTemplate } from './chat-template.ts';
import { encodeGguf, f32, i32, str, u16 } from './gguf-format.ts';
import { BASE_TOKENS, END, type Llama, llamaContents, llamaGguf, WIDTH } from './gguf-llama.ts';
import { noise } from './gguf-weights.ts';

export interface TinyGgufOptions {
  /** Chooses the weights. Default 1. */
  seed?: number;
  /** The trained length, to which Ollama lowers a larger `num_ctx`. Default 8192. */
  contextLength?: number;
  /** Makes it an embedding model. */
  embedding?: boolean;
  /** Ends every answer at once, with `done_reason: "stop"`. Otherwise only a limit ends one. */
  eos?: boolean;
  /** A chat template in Jinja. Default none. */
  template?: string;
  /** Adds `GAP_TOKENS`, for filling in the middle. */
  infill?: boolean;
  /** Adds tokens that are never written, and a merge for each, up to this many. */
  vocabulary?: number;
}

export const GAP_TOKENS = ['<|fim_prefix|>', '<|fim_suffix|>', '<|fim_middle|>'];
const LORA_RANK = 8;

/**
 * A one-layer llama with random weights, which real Ollama loads in a fraction of a second. It answers in gibberish,
 * one letter or digit for each token. There is no BOS, so a raw prompt of n times "x" is exactly n tokens.
 */
export function tinyGguf(options: TinyGgufOptions = {}): Buffer {
  return llamaGguf(tinyLlama(options));
}

/** `tinyGguf` with a ChatML template that supports tools. */
export function chatGguf(options: TinyGgufOptions = {}): Buffer {
  return tinyGguf({ template: chatTemplate(), ...options });
}

/** `tinyGguf` in shards, in order and under the names by which llama-server finds them. */
export function splitGguf(options: TinyGgufOptions & { shards?: number; name?: string } = {}): Record<string, Buffer> {
  const { shards = 3, name = 'model' } = options;
  const { metadata, tensors } = llamaContents(tinyLlama(options));
  if (shards > tensors.length) throw new Error(`the model has ${tensors.length} tensors, too few for ${shards} shards`);
  const digits = (n: number): string => String(n).padStart(5, '0');
  const shard = (index: number): [string, Buffer] => {
    const split = { 'split.no': u16(index), 'split.count': u16(shards), 'split.tensors.count': i32(tensors.length) };
    // Dealt in turn, so that the first shards all hold weights that depend on the seed.
    const own = tensors.filter(({ rows }) => rows.length > 1).concat(tensors.filter(({ rows }) => rows.length === 1));
    return [
      `${name}-${digits(index + 1)}-of-${digits(shards)}.gguf`,
      encodeGguf(
        { ...(index === 0 && metadata), ...split },
        own.filter((_, i) => i % shards === index),
      ),
    ];
  };
  return Object.fromEntries(Array.from({ length: shards }, (_, index) => shard(index)));
}

/** A LoRA adapter that changes the answers of any `tinyGguf`. They stay letters and digits. */
export function loraGguf({ seed = 1 }: { seed?: number } = {}): Buffer {
  const metadata = {
    'general.architecture': str('llama'),
    'general.type': str('adapter'),
    'adapter.type': str('lora'),
    'adapter.lora.alpha': f32(LORA_RANK),
  };
  const down = Array.from({ length: LORA_RANK }, (_, row) => noise(`${seed} lora a ${row}`, 1));
  // The first coordinate carries the model's bias, and is left alone.
  const up = Array.from({ length: WIDTH }, (_, row) => noise(`${seed} lora b ${row}`, row === 0 ? 0 : 1, LORA_RANK));
  return encodeGguf(metadata, [
    { name: 'blk.0.ffn_down.weight.lora_a', rows: down },
    { name: 'blk.0.ffn_down.weight.lora_b', rows: up },
  ]);
}

function tinyLlama(options: TinyGgufOptions): Llama {
  const { seed = 1, contextLength = 8192, embedding = false, eos = false, template } = options;
  const markers = options.infill ? GAP_TOKENS : [];
  // Every token's first coordinate is the same, which turns the output's first column into a bias.
  const embed = (token: string): number[] => [4, ...noise(`${seed} in ${token}`, 1).slice(1)];
  const bias = (token: string): number => {
    if (token === END && eos) return 10;
    return /^[a-z0-9]$/i.test(token) ? 0 : -10;
  };
  // Each token votes against itself, because Ollama abandons an answer that keeps repeating one.
  const unembed = (token: string): number[] => {
    const own = embed(token);
    return noise(`${seed} out ${token}`, 0.3).map((n, i) => (i === 0 ? bias(token) : n - 0.3 * (own[i] ?? 0)));
  };
  const layer = (matrix: string, row: number): number[] => noise(`${seed} ${matrix} ${row}`, 0.12);
  const merges = fillerMerges((options.vocabulary ?? 0) - BASE_TOKENS.length - markers.length);
  const tokens = [...BASE_TOKENS, ...markers, ...merges.map((pair) => pair.replace(' ', ''))];
  return { tokens, merges, markers, contextLength, embedding, template, embed, unembed, layer };
}

/** Each adds a capital to a word of capitals, so the words of a prompt in lower case stay as they are. */
function fillerMerges(count: number): string[] {
  const capitals = [...'ABCDEFGHIJKLMNOPQRSTUVWXYZ'];
  const merges: string[] = [];
  for (let at = 0, words = [...capitals]; merges.length < count; at++) {
    merges.push(...capitals.map((letter) => `${words[at]} ${letter}`));
    words.push(...capitals.map((letter) => words[at] + letter));
  }
  return merges.slice(0, Math.max(0, count));
}
