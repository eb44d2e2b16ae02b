// From 0.40, a tag that is moved and moved back is listed just as before, so two checks cannot tell who answered.
// Those versions take a digest in place of a name, which leaves no doubt.
import { canonicalName } from '../../../core/table/model-name.ts';
import { readsDigests } from '../../../core/upstream/pin.ts';
import type { PinCheck } from '../protocol.ts';

/** The name that means the very manifest that was checked. Undefined where the model has to be asked for by its tag. */
export function digestName({ digest, runtime, listing }: PinCheck): string | undefined {
  // Among a name's several manifests, the choice is Ollama's.
  if (!digest || !runtime || !listing || listing.siblings || !readsDigests(runtime)) return undefined;
  // Ollama renders these two by their names, and reads sizes such as `26b` in a digest too.
  const byName =
    /^gemma4/.test(String(listing.details?.family)) || /(^|\/)deepseek-r1:/.test(canonicalName(listing.name));
  return byName ? undefined : `sha256-${digest}`;
}

/** A manifest that an older Ollama wrote is no blob, and is found by its tag alone. */
export function isUnknownDigest(status: number, error: unknown): boolean {
  return status === 404 || (status === 400 && /^invalid model name|^model is required/.test(String(error)));
}
