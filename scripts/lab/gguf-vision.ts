// A generated vision projector of Gemma 3's kind, and an image to show it.
import { crc32, deflateSync } from 'node:zlib';
import { array, bool, encodeGguf, f32, str, u32 } from './gguf-format.ts';
import { WIDTH } from './gguf-llama.ts';
import { filledVector, layerNorm, linear, randomMatrix } from './gguf-weights.ts';

const IMAGE_SIZE = 32;
const PATCH_SIZE = 4;
const CHANNELS = 3;

/** For `--mmproj`, beside any of the generated llamas. */
export function projectorGguf({ seed = 1 }: { seed?: number } = {}): Buffer {
  const halves = array([0.5, 0.5, 0.5].map(f32));
  const metadata = {
    'general.architecture': str('clip'),
    'general.type': str('mmproj'),
    'general.file_type': u32(0),
    'clip.projector_type': str('gemma3'),
    'clip.has_vision_encoder': bool(true),
    'clip.use_gelu': bool(true),
    'clip.vision.image_size': u32(IMAGE_SIZE),
    'clip.vision.patch_size': u32(PATCH_SIZE),
    'clip.vision.image_mean': halves,
    'clip.vision.image_std': halves,
    'clip.vision.block_count': u32(1),
    'clip.vision.embedding_length': u32(WIDTH),
    'clip.vision.feed_forward_length': u32(WIDTH),
    'clip.vision.projection_dim': u32(WIDTH),
    'clip.vision.attention.head_count': u32(2),
    'clip.vision.attention.layer_norm_epsilon': f32(1e-6),
  };
  return encodeGguf(metadata, [
    {
      ...randomMatrix(seed, 'v.patch_embd.weight', { columns: PATCH_SIZE ** 2 * CHANNELS }),
      shape: [PATCH_SIZE, PATCH_SIZE, CHANNELS, WIDTH],
    },
    filledVector('v.patch_embd.bias', 0),
    randomMatrix(seed, 'v.position_embd.weight', { rows: (IMAGE_SIZE / PATCH_SIZE) ** 2 }),
    ...['v.blk.0.ln1', 'v.blk.0.ln2', 'v.post_ln'].flatMap(layerNorm),
    ...['attn_q', 'attn_k', 'attn_v', 'attn_out', 'ffn_up', 'ffn_down'].flatMap((name) =>
      linear(seed, `v.blk.0.${name}`),
    ),
    filledVector('mm.soft_emb_norm.weight', 1),
    randomMatrix(seed, 'mm.input_projection.weight'),
  ]);
}

/** A PNG of 8 by 8 pixels in one colour. */
export function tinyPng(colour: [red: number, green: number, blue: number] = [255, 0, 0]): Buffer {
  const side = 8;
  const word = (n: number): Buffer => Buffer.from(Uint32Array.of(n).buffer).reverse();
  const chunk = (type: string, data: Buffer): Buffer => {
    const body = Buffer.concat([Buffer.from(type), data]);
    return Buffer.concat([word(data.length), body, word(crc32(body))]);
  };
  // Each line starts with its filter, which is none.
  const line = [0, ...Array.from({ length: side }, () => colour).flat()];
  return Buffer.concat([
    Buffer.from('\x89PNG\r\n\x1a\n', 'latin1'),
    // Eight bits for each of red, green and blue.
    chunk('IHDR', Buffer.concat([word(side), word(side), Buffer.of(8, 2, 0, 0, 0)])),
    chunk('IDAT', deflateSync(Buffer.from(Array.from({ length: side }, () => line).flat()))),
    chunk('IEND', Buffer.alloc(0)),
  ]);
}
