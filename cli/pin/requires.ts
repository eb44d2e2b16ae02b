// Whether the Ollama that a backend is pinned to can run a model whose config names the oldest that can.
import intersects from 'semver/ranges/intersects.js';
import validRange from 'semver/ranges/valid.js';
import { isTooOld } from '../../core/registry/requires.ts';
import { isObject } from '../../core/util/json.ts';
import { INFERENCE_BACKEND } from '../../crds/src/kinds.ts';
import { valueAt } from '../manifests/resources.ts';

export interface PinnedRuntime {
  backend: string;
  namespace: unknown;
  runtimeVersion: string;
}

/** True if no version that `runtimeVersion` allows is new enough. */
export function rulesOut(runtimeVersion: string, required: string): boolean {
  if (/^\d+\.\d+\.\d+\S*$/.test(runtimeVersion)) return isTooOld(runtimeVersion, required);
  return validRange(runtimeVersion) !== null && !intersects(runtimeVersion, `>=${required}`);
}

/** Of the backends in a document, which may be a List. */
export function pinnedRuntimes(value: unknown): PinnedRuntime[] {
  if (!isObject(value)) return [];
  if (Array.isArray(value.items)) return value.items.flatMap(pinnedRuntimes);
  const [backend, runtimeVersion] = [valueAt(value, ['metadata', 'name']), valueAt(value, ['spec', 'runtimeVersion'])];
  if (value.kind !== INFERENCE_BACKEND.kind || typeof backend !== 'string' || typeof runtimeVersion !== 'string') {
    return [];
  }
  return [{ backend, namespace: valueAt(value, ['metadata', 'namespace']), runtimeVersion }];
}
