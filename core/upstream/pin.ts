import satisfies from 'semver/functions/satisfies.js';
import { LruMap } from 'toad-cache';
import { canonicalName, digestInName, isCloudName } from '../table/model-name.ts';
import { isRemote, type Listing, type Tags } from './ollama-api.ts';

export interface Pin {
  /** The name on the backend. */
  model: string;
  /** Null waives the digest, and nothing else. */
  digests: readonly string[] | null;
  runtimeVersion?: string | undefined;
  protocol?: string | undefined;
}

export interface Drift {
  reason: 'RuntimeMismatch' | 'ModelMissing' | 'RemoteModel' | 'DigestMismatch';
  message: string;
}

export type Verdict = { listing: Listing; drift?: undefined } | { listing?: Listing; drift: Drift };

/** Whether a server that reports this runtime and these tags is on the pin. Operator and sidecar both judge by it. */
export function judgePin({ model, digests, runtimeVersion, protocol }: Pin, runtime: string, tags: Tags): Verdict {
  // Ollama picks a row itself, ignoring case and by its platform's runner, so every one has to hold.
  const listings = tags.get(canonicalName(model)) ?? [];
  const stray = listings.find(({ digest }) => digests !== null && !digests.includes(digest));
  // Which of several rows answers cannot be seen, so the one that the pin names first stands for them all.
  const [first] = digests?.flatMap((pinned) => listings.filter(({ digest }) => digest === pinned)) ?? [];
  const head = stray ?? first ?? listings[0];
  const listing = head && listings.length > 1 ? { ...head, siblings: listings.filter((row) => row !== head) } : head;
  const drifted = (reason: Drift['reason'], message: string): Verdict => ({ listing, drift: { reason, message } });

  if (isCloudName(model) || listings.some(isRemote)) {
    return drifted('RemoteModel', `${model} would run on a remote host`);
  }
  if (!listing) return drifted('ModelMissing', `${model} is not on the server`);
  const hex = digestInName(model);
  if (hex && readsDigests(runtime) && !listings.every(({ digest }) => digest.startsWith(hex))) {
    const advice = 'so another model may answer; give the model another name on the server';
    return drifted('ModelMissing', `Ollama ${runtime} reads the name ${model} as a digest, ${advice}`);
  }
  if (stray) {
    const show = abbreviator([stray.digest, ...(digests ?? [])]);
    const mismatch = `is ${show(stray.digest)}, pinned ${digests?.map(show).join(' or ')}`;
    if (!isManifestList(listing)) return drifted('DigestMismatch', `${model} ${mismatch}`);
    const advice = `any of its manifests may answer, so to accept this one add ${stray.digest} to alsoAccept`;
    return drifted('DigestMismatch', `${model} for runner ${runnerOf(stray)} ${mismatch}; ${advice}`);
  }
  const drift = runtimeDrift(runtime, runtimeVersion, protocol);
  return drift ? { listing, drift } : { listing };
}

export function runtimeDrift(runtime: string, pinned: string | undefined, protocol?: string): Drift | undefined {
  if (pinned === undefined || runtimeMatches(runtime, pinned)) return undefined;
  return { reason: 'RuntimeMismatch', message: `${serverName(protocol)} is ${runtime}, pinned ${pinned}` };
}

/** Where code goes by Ollama's version, this stands for llama-server of any build. It is in no range. */
export const LLAMA_SERVER = 'llama-server';

export function serverName(protocol: string | undefined): string {
  return protocol === 'LlamaServer' ? LLAMA_SERVER : 'Ollama';
}

/** The time is compared too: a tag moved and moved back through the API has its old digest again, but a new time. */
export function sameListing(before: Listing, after: Listing): boolean {
  if (before === after) return true;
  const [was, is] = [before, after].map((listing) =>
    rowsOf(listing)
      .map(({ digest, modified_at }) => `${digest} ${modified_at}`)
      .sort()
      .join(),
  );
  return was === is;
}

export function rowsOf(listing: Listing): Listing[] {
  return [listing, ...(listing.siblings ?? [])];
}

/** A manifest list has a row for each runner, under the very same name. */
export function isManifestList({ name, siblings = [] }: Listing): boolean {
  return siblings.some((row) => row.name === name);
}

/** The runner's name comes from the server and goes into messages, so only a plain one is taken. */
export function runnerOf({ details }: Listing): string {
  return typeof details?.runner === 'string' && /^[\w.-]{1,32}$/.test(details.runner) ? details.runner : 'unknown';
}

/** Such as `llamacpp 5449194ff803, mlx 7cdf5a0187d5`. */
export function describeRows(listing: Listing): string {
  const show = abbreviator(rowsOf(listing).map(({ digest }) => digest));
  return rowsOf(listing)
    .map((row) => `${runnerOf(row)} ${show(row.digest)}`)
    .join(', ');
}

/** `truncate` and `shift` came to generate and chat in 0.12.6. Older versions ignore them and cut the prompt. */
export function refusesOverflow(runtime: string): boolean {
  return runtimeMatches(runtime, '>=0.12.6');
}

/** From 0.30, Ollama gives an embedding model batches of 2,048 tokens, which an input that fills the window may not fit. */
export function needsWideBatch(
  window: number,
  model: { embedsInOneBatch?: boolean | undefined; runtime?: string | undefined },
): boolean {
  return Boolean(model.embedsInOneBatch) && window > 2048 && runtimeMatches(model.runtime ?? '', '>=0.30.0-0');
}

/** From 0.40, a manifest's digest can stand in for a model's name. */
export function readsDigests(runtime: string): boolean {
  return runtimeMatches(runtime, '>=0.40.0-0');
}

/** Whether Ollama's MLX runner, which ignores `format`, `stop` and `num_ctx`, may answer for any of its rows. */
export function runsOnMlx(listing: Listing): boolean {
  return rowsOf(listing).some(({ details }) => details?.format === 'safetensors' || details?.runner === 'mlx');
}

/** The ID that `ollama list` shows. */
export function short(digest: string): string {
  return digest.slice(0, 12);
}

/** For digests that are shown together. As Git does with hashes, it goes past the ID to the digit where two differ. */
export function abbreviator(digests: readonly string[]): (digest: string) => string {
  return (digest) => {
    const differences = digests.map((other) => [...digest].findIndex((digit, index) => digit !== other[index]));
    return digest.slice(0, Math.max(short(digest).length, ...differences.map((index) => index + 1)));
  };
}

/** By version and range. Every request asks several times, and parsing both is slow. */
const matches = new LruMap<Map<string, boolean>>(64);

export function runtimeMatches(runtime: string, range: string): boolean {
  const known = matches.get(runtime) ?? new Map<string, boolean>();
  if (known.size === 0) matches.set(runtime, known);
  const found = known.get(range) ?? (runtime === range || satisfies(runtime, range, { includePrerelease: true }));
  known.set(range, found);
  return found;
}
