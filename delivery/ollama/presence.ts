// Which blobs an Ollama has, whole or not. Its store answers where it can, which spares a call for each blob.
import { eachAtOnce } from '../../core/util/turns.ts';
import type { OllamaAdmin } from './ollama-admin.ts';
import type { Safeguard } from './safeguard.ts';
import type { OllamaStore } from './store.ts';

const QUESTIONS_AT_ONCE = 8;

/** The three ways to one Ollama: its API, the guarded changes to its names, and its folder. */
export interface OllamaParts {
  ollama: OllamaAdmin;
  names: Safeguard;
  store: OllamaStore | undefined;
}

export async function hasBlob({ ollama, store }: OllamaParts, digest: string): Promise<boolean> {
  return store?.has(digest) ?? ollama.hasBlob(digest);
}

export async function present<T extends { digest: string }>(parts: OllamaParts, blobs: readonly T[]): Promise<T[]> {
  const found: T[] = [];
  await eachAtOnce(blobs, QUESTIONS_AT_ONCE, async (blob) => {
    if (await hasBlob(parts, blob.digest)) found.push(blob);
  });
  return found;
}
