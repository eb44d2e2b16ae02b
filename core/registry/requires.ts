// A model's config may name the oldest Ollama that can run it. A registry enforces that only for Ollama's own client.
import coerce from 'semver/functions/coerce.js';
import { parseObject } from '../util/json.ts';

/** A config is a few hundred bytes, and some kilobytes where it lists a thousand layers. */
export const MAX_CONFIG_BYTES = 1024 * 1024;

/** Such as `0.30.0`. Undefined if the value names no version. */
export function requiredVersion(requires: unknown): string | undefined {
  return typeof requires === 'string' ? coerce(requires.slice(0, 64))?.version : undefined;
}

export function requiredBy(config: Buffer): string | undefined {
  return requiredVersion(parseObject(config.toString())?.requires);
}

/** A release candidate counts as its release. A build from source says 0.0.0, and is trusted to be new. */
export function isTooOld(runtime: string, required: string): boolean {
  const version = coerce(runtime);
  return version !== null && version.version !== '0.0.0' && version.compare(required) < 0;
}
