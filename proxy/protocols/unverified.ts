import type { Backend, Target } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { CallResult, PinCheck } from './protocol.ts';

/** All that can be said of a server that reports no digest. The compiler gives it no pin, but a table can be edited. */
export function checkUnverified({ model, digests }: Target, { protocol }: Backend): Omit<PinCheck, 'refusesOverflow'> {
  if (digests) throw new UpstreamError('drift', `${protocol} servers report no digest, so the pin cannot be checked`);
  return { model, digest: null, runtime: null };
}

/** Ollama's clients open with an empty prompt to have the model loaded. These servers have no such call. */
export function nothingToLoad(api: string): CallResult {
  return { last: [], ending: { finish: 'load', timings: {}, embeddings: [] }, api, options: {} };
}

/** The reason to pass a protocol over, if the request uses any of these fields. */
export function inexpressible(protocol: Backend['protocol'], fields: Record<string, unknown>): string | undefined {
  const used = Object.keys(fields).filter((name) => fields[name]);
  return used.length > 0 ? `${used.join(', ')}: the ${protocol} protocol cannot express this` : undefined;
}
