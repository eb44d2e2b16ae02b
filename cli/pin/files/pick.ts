// Which files of a repository `llama-server -hf ORG/REPO:QUANT` loads. A gate serves only if the lock has the same ones.
import { posix } from 'node:path';
import { shardsOf } from '../../../core/llama/lock.ts';

const DEFAULT_QUANTS = ['Q4_K_M', 'Q8_0'];
const NO_MODEL = /mmproj|imatrix|(mtp|eagle3|dflash|dspark)-/;

/** The first file of each model. */
export function modelsIn(paths: readonly string[]): string[] {
  return paths.filter(
    (path) => path.endsWith('.gguf') && !NO_MODEL.test(posix.basename(path)) && shardsOf(path)[0] === path,
  );
}

/** The first of them is the one to take. `F16` matches `BF16` too. */
export function matchingModels(paths: readonly string[], quant: string | undefined): string[] {
  const models = modelsIn(paths);
  const having = (wanted: string) =>
    models.filter((path) => ['.', '-'].some((end) => path.toUpperCase().includes(wanted.toUpperCase() + end)));
  return quant ? having(quant) : (DEFAULT_QUANTS.map(having).find(({ length }) => length > 0) ?? models);
}

/** Of those in the model's folder or above it, the nearest, and then the closest in bits for each weight. */
export function projectorFor(paths: readonly string[], model: string): string | undefined {
  const folderOf = (path: string) => path.slice(0, path.lastIndexOf('/') + 1);
  const gap = (path: string) => Math.abs(bitsOf(path) - bitsOf(model));
  return paths
    .filter((path) => path.endsWith('.gguf') && path.includes('mmproj') && model.startsWith(folderOf(path)))
    .sort((a, b) => folderOf(b).length - folderOf(a).length || gap(a) - gap(b))[0];
}

/** A path without its shard's number and its extension. */
export function stemOf(path: string): string {
  return path.replace(/(-\d{5}-of-\d{5})?\.gguf$/, '');
}

function bitsOf(path: string): number {
  const quant = /[-.](\w+)$/.exec(stemOf(path))?.[1] ?? '';
  return Number(/\d+/.exec(quant)?.[0] ?? 0);
}
