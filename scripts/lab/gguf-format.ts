// Just enough of GGUF version 3 (little-endian) to write a model whose tensors are all 32-bit floats.

export interface Value {
  type: number;
  bytes: Buffer;
}

export interface Tensor {
  name: string;
  rows: number[][];
  /** The fastest dimension first. Default: that of `rows`. */
  shape?: number[];
}

export interface GgufContents {
  metadata: Record<string, Value>;
  tensors: Tensor[];
}

const VERSION = 3;
const ALIGNMENT = 32;
const TENSOR_F32 = 0;

const raw = (numbers: ArrayBufferView): Buffer => Buffer.from(numbers.buffer);
const word = (n: number): Buffer => raw(Uint32Array.of(n));
const size = (n: number): Buffer => raw(BigUint64Array.of(BigInt(n)));
const padded = (bytes: Buffer): Buffer => Buffer.concat([bytes], Math.ceil(bytes.length / ALIGNMENT) * ALIGNMENT);

export const u16 = (n: number): Value => ({ type: 2, bytes: raw(Uint16Array.of(n)) });
export const u32 = (n: number): Value => ({ type: 4, bytes: word(n) });
export const i32 = (n: number): Value => ({ type: 5, bytes: raw(Int32Array.of(n)) });
export const f32 = (n: number): Value => ({ type: 6, bytes: raw(Float32Array.of(n)) });
export const bool = (flag: boolean): Value => ({ type: 7, bytes: Buffer.of(Number(flag)) });
export const str = (text: string): Value => ({
  type: 8,
  bytes: Buffer.concat([size(Buffer.byteLength(text)), Buffer.from(text)]),
});
export const array = (items: Value[]): Value => ({
  type: 9,
  bytes: Buffer.concat([word(items[0]?.type ?? 0), size(items.length), ...items.map((item) => item.bytes)]),
});

export function encodeGguf(metadata: Record<string, Value>, tensors: Tensor[]): Buffer {
  const entries = Object.entries(metadata);
  const header = [Buffer.from('GGUF'), word(VERSION), size(tensors.length), size(entries.length)];
  for (const [key, { type, bytes }] of entries) header.push(str(key).bytes, word(type), bytes);

  let data = Buffer.alloc(0);
  for (const { name, rows, shape: given } of tensors) {
    const columns = rows[0]?.length ?? 0;
    const shape = given ?? (rows.length === 1 ? [columns] : [columns, rows.length]);
    header.push(str(name).bytes, word(shape.length), ...shape.map(size), word(TENSOR_F32), size(data.length));
    data = Buffer.concat([data, padded(raw(Float32Array.from(rows.flat())))]);
  }
  return Buffer.concat([padded(Buffer.concat(header)), data]);
}
