// Random weights that are the same on every run.
import { createHash } from 'node:crypto';
import type { Tensor } from './gguf-format.ts';
import { WIDTH } from './gguf-llama.ts';

/** A row of numbers within ±`scale` that depends only on `label`. */
export function noise(label: string, scale: number, length = WIDTH): number[] {
  const bytes = createHash('shake128', { outputLength: length }).update(label).digest();
  return Array.from(bytes, (byte) => (byte / 127.5 - 1) * scale);
}

export function randomMatrix(seed: number, name: string, { rows = WIDTH, columns = WIDTH, scale = 0.2 } = {}): Tensor {
  return { name, rows: Array.from({ length: rows }, (_, row) => noise(`${seed} ${name} ${row}`, scale, columns)) };
}

export function filledVector(name: string, value: number, length = WIDTH): Tensor {
  return { name, rows: [new Array<number>(length).fill(value)] };
}

/** A random square matrix, and a bias of zeros. */
export function linear(seed: number, name: string): Tensor[] {
  return [randomMatrix(seed, `${name}.weight`), filledVector(`${name}.bias`, 0)];
}

export function layerNorm(name: string): Tensor[] {
  return [filledVector(`${name}.weight`, 1), filledVector(`${name}.bias`, 0)];
}
