// Generated encoders: a BERT of one layer with random weights, which reads a letter or digit as one token.
import { array, bool, encodeGguf, f32, i32, str, type Tensor, u32, type Value } from './gguf-format.ts';
import { WIDTH } from './gguf-llama.ts';
import { filledVector, layerNorm, linear, randomMatrix } from './gguf-weights.ts';

export interface BertOptions {
  /** Chooses the weights. Default 1. */
  seed?: number;
  /** The trained length. Default 512. */
  contextLength?: number;
}

const MEAN_POOLING = 1;
const SPECIAL = ['[PAD]', '[UNK]', '[CLS]', '[SEP]', '[MASK]'];
const CHARACTERS = [...'abcdefghijklmnopqrstuvwxyz0123456789.,?!'];
// "▁" marks the start of a word.
const TOKENS = [...SPECIAL, ...CHARACTERS, ...CHARACTERS.map((character) => `▁${character}`)];

/** For `--embeddings`. Its vectors have `WIDTH` numbers. */
export function embeddingGguf(options: BertOptions = {}): Buffer {
  return bertGguf(options, { 'bert.pooling_type': u32(MEAN_POOLING) }, []);
}

/** For `--rerank`. Scores differ by document, and mean nothing. */
export function rerankerGguf(options: BertOptions = {}): Buffer {
  const { seed = 1 } = options;
  return bertGguf(options, {}, [
    ...linear(seed, 'cls'),
    randomMatrix(seed, 'cls.output.weight', { rows: 1, scale: 1 }),
    filledVector('cls.output.bias', 0, 1),
  ]);
}

function bertGguf({ seed = 1, contextLength = 512 }: BertOptions, more: Record<string, Value>, head: Tensor[]): Buffer {
  const id = (token: string): Value => u32(TOKENS.indexOf(token));
  const metadata = {
    'general.architecture': str('bert'),
    'general.file_type': u32(0),
    'bert.block_count': u32(1),
    'bert.context_length': u32(contextLength),
    'bert.embedding_length': u32(WIDTH),
    'bert.feed_forward_length': u32(WIDTH),
    'bert.attention.head_count': u32(2),
    'bert.attention.layer_norm_epsilon': f32(1e-12),
    'bert.attention.causal': bool(false),
    ...more,
    'tokenizer.ggml.model': str('bert'),
    'tokenizer.ggml.tokens': array(TOKENS.map(str)),
    'tokenizer.ggml.token_type': array(TOKENS.map((token) => i32(SPECIAL.includes(token) ? 3 : 1))),
    'tokenizer.ggml.token_type_count': u32(2),
    'tokenizer.ggml.padding_token_id': id('[PAD]'),
    'tokenizer.ggml.unknown_token_id': id('[UNK]'),
    'tokenizer.ggml.bos_token_id': id('[CLS]'),
    'tokenizer.ggml.eos_token_id': id('[SEP]'),
    // The format's own spelling.
    'tokenizer.ggml.seperator_token_id': id('[SEP]'),
    'tokenizer.ggml.mask_token_id': id('[MASK]'),
  };
  return encodeGguf(metadata, [
    randomMatrix(seed, 'token_embd.weight', { rows: TOKENS.length, scale: 1 }),
    randomMatrix(seed, 'token_types.weight', { rows: 2 }),
    randomMatrix(seed, 'position_embd.weight', { rows: contextLength }),
    ...['token_embd_norm', 'blk.0.attn_output_norm', 'blk.0.layer_output_norm'].flatMap(layerNorm),
    ...['attn_q', 'attn_k', 'attn_v', 'attn_output', 'ffn_up', 'ffn_down'].flatMap((name) =>
      linear(seed, `blk.0.${name}`),
    ),
    ...head,
  ]);
}
