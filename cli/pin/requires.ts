// Whether the Ollama that a backend is pinned to can run a model whose config names the oldest that can.
import intersects from 'semver/ranges/intersects.js';
import validRange from 'semver/ranges/valid.js';
import * as z from 'zod';
import { isTooOld } from '../../core/registry/requires.ts';
import { INFERENCE_BACKEND } from '../../crds/src/kinds.ts';
import { itemsOf } from '../manifests/lists.ts';

const pinnedRuntime = z.object({
  kind: z.literal(INFERENCE_BACKEND.kind),
  metadata: z.object({ name: z.string(), namespace: z.unknown().optional() }),
  spec: z.object({ runtimeVersion: z.string() }),
});

export type PinnedRuntime = z.output<typeof pinnedRuntime>;

/** True if no version that `runtimeVersion` allows is new enough. */
export function rulesOut(runtimeVersion: string, required: string): boolean {
  if (/^\d+\.\d+\.\d+\S*$/.test(runtimeVersion)) return isTooOld(runtimeVersion, required);
  return validRange(runtimeVersion) !== null && !intersects(runtimeVersion, `>=${required}`);
}

/** The backends in a document that have a runtimeVersion. */
export function pinnedRuntimes(document: unknown): PinnedRuntime[] {
  return itemsOf(document).flatMap(({ value }) => pinnedRuntime.safeParse(value).data ?? []);
}
