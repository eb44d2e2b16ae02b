// The shape and the tokenizer that the generated models share: a llama of one layer.
import {
  array,
  bool,
  encodeGguf,
  f32,
  type GgufContents,
  i32,
  str,
  type Tensor,
  u32,
  type Value,
} from './gguf-format.ts';

export interface Llama {
  /** `BASE_TOKENS`, and any more after them. */
  tokens: string[];
  /** Tokens that are read whole from a prompt, besides ChatML's. */
  markers?: string[];
  /** More merges, the first applied first. `tokens` must hold what they make. */
  merges?: string[];
  /** Default 2. */
  heads?: number;
  contextLength: number;
  embedding?: boolean;
  /** A chat template in Jinja. */
  template?: string;
  /** A token's row of the input matrix. */
  embed(token: string): number[];
  /** A token's row of the output matrix. */
  unembed(token: string): number[];
  /** A row of one of the layer's square matrices. */
  layer(matrix: string, row: number): number[];
}

export const WIDTH = 64;
export const END = '<|im_end|>';
const SPECIAL = ['<|im_start|>', END];
// The loader insists on some merges. These make " the" one token; other text costs about one for each byte.
const MERGES = ['Ġ t', 'Ġt h', 'Ġth e'];
const BYTES = byteAlphabet();
const TOKEN_TYPE = { normal: 1, control: 3 };
export const BASE_TOKENS = [...BYTES, ...MERGES.map((pair) => pair.replace(' ', '')), ...SPECIAL];

/** The token that stands for the whole of `text`. */
export function tokenOf(text: string): string {
  return Array.from(Buffer.from(text), (byte) => BYTES[byte]).join('');
}

export function llamaGguf(model: Llama): Buffer {
  const { metadata, tensors } = llamaContents(model);
  return encodeGguf(metadata, tensors);
}

export function llamaContents(model: Llama): GgufContents {
  const { tokens, markers = [], merges = [], heads = 2, contextLength, embedding, template } = model;
  const control = [...SPECIAL, ...markers];
  const metadata: Record<string, Value> = {
    'general.architecture': str('llama'),
    'general.file_type': u32(0),
    'llama.block_count': u32(1),
    'llama.context_length': u32(contextLength),
    'llama.embedding_length': u32(WIDTH),
    'llama.feed_forward_length': u32(WIDTH),
    'llama.attention.head_count': u32(heads),
    'llama.attention.head_count_kv': u32(heads),
    'llama.attention.layer_norm_rms_epsilon': f32(1e-5),
    'llama.rope.dimension_count': u32(WIDTH / heads),
    'llama.vocab_size': u32(tokens.length),
    ...(embedding && { 'llama.pooling_type': u32(1) }),
    'tokenizer.ggml.model': str('gpt2'),
    'tokenizer.ggml.pre': str('qwen2'),
    'tokenizer.ggml.tokens': array(tokens.map(str)),
    'tokenizer.ggml.token_type': array(tokens.map((t) => i32(TOKEN_TYPE[control.includes(t) ? 'control' : 'normal']))),
    'tokenizer.ggml.merges': array([...new Set([...MERGES, ...merges])].map(str)),
    'tokenizer.ggml.eos_token_id': u32(tokens.indexOf(END)),
    'tokenizer.ggml.add_bos_token': bool(false),
    ...(template && { 'tokenizer.chat_template': str(template) }),
  };
  const norm = (name: string): Tensor => ({ name: `${name}.weight`, rows: [new Array<number>(WIDTH).fill(1)] });
  const square = (name: string): Tensor => ({
    name: `blk.0.${name}.weight`,
    rows: Array.from({ length: WIDTH }, (_, row) => model.layer(name, row)),
  });
  const tensors = [
    { name: 'token_embd.weight', rows: tokens.map(model.embed) },
    ...['blk.0.attn_norm', 'blk.0.ffn_norm', 'output_norm'].map(norm),
    ...['attn_q', 'attn_k', 'attn_v', 'attn_output', 'ffn_gate', 'ffn_up', 'ffn_down'].map(square),
    { name: 'output.weight', rows: tokens.map(model.unembed) },
  ];
  return { metadata, tensors };
}

/** GPT-2's spelling of the 256 bytes: visible Latin-1 stands for itself, and the rest count up from U+0100. */
function byteAlphabet(): string[] {
  let standIn = 0x100;
  return Array.from({ length: 256 }, (_, byte) => {
    const character = String.fromCharCode(byte);
    return /[!-~¡-¬®-ÿ]/.test(character) ? character : String.fromCharCode(standIn++);
  });
}
