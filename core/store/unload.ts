import { spellingsOf } from '../table/model-name.ts';
import { type LoadedModel, readLoaded } from '../upstream/ollama-api.ts';
import { type HttpClient, readReply } from '../upstream/short-reply.ts';
import { formatDuration } from '../util/duration.ts';
import { poll } from '../util/poll.ts';
import type { Blob } from './blobs.ts';
import { lookUp } from './manifests.ts';

/** A runner goes only when it has finished its answers. */
const UNLOAD_TIMEOUT_MS = 60_000;
/** From 0.32.4, Ollama lists its runners only once none is loading. */
const PATIENT = { timeoutMs: UNLOAD_TIMEOUT_MS };
const CLOCK_SLACK_MS = 1000;

/** Returns once Ollama has no runner that may hold one of the `blobs` of `model`. */
export function unload(ollama: HttpClient, store: string, model: string, blobs: Blob[]): Promise<void> {
  let names = [model];
  return untilGone(async () => {
    // Another pin on the same weights may get there first, and the runner after that is a sound one.
    if (blobs.every((blob) => blob.unloaded || blob.replaced)) return true;
    const askedAt = Date.now();
    const statuses: number[] = [];
    for (const name of names) statuses.push(await expire(ollama, name));
    for (const name of spellingsOf(model)) if (statuses[0] === 404) statuses[0] = await expire(ollama, name);
    const holders = (await readLoaded(ollama, PATIENT)).flatMap((runner) => {
      const held = holds(store, runner, blobs);
      // Ollama finds a runner by its weights, so one that is ours has just been given an expiry of now.
      const suspect = held ?? (statuses[0] !== 200 || expiresAround(runner, askedAt));
      return suspect ? [held ? runner.name : model] : [];
    });
    names = [...new Set([model, ...holders])];
    return holders.length === 0;
  });
}

/** Returns once the runner that a request for `model` would get has gone, whichever name loaded it. */
export function unloadModel(ollama: HttpClient, model: string): Promise<void> {
  return untilGone(async () => {
    if ((await readLoaded(ollama, PATIENT)).length === 0) return true;
    const askedAt = Date.now();
    await expire(ollama, model);
    return !(await readLoaded(ollama, PATIENT)).some((runner) => expiresAround(runner, askedAt));
  });
}

async function untilGone(tryToUnload: () => Promise<boolean>): Promise<void> {
  if (await poll(tryToUnload, { until: performance.now() + UNLOAD_TIMEOUT_MS })) return;
  throw new Error(`its runner is still there after ${formatDuration(UNLOAD_TIMEOUT_MS)}`);
}

async function expire(ollama: HttpClient, model: string): Promise<number> {
  const body = JSON.stringify({ model, keep_alive: 0 });
  const call = { method: 'POST', path: '/api/generate', body } as const;
  return (await readReply(ollama, call, PATIENT)).status;
}

/** A runner is listed as the model that first loaded it. Undefined if that name has since been moved or removed. */
function holds(store: string, { name, digest }: LoadedModel, blobs: Blob[]): boolean | undefined {
  const manifest = lookUp(store, name).manifests.find((found) => found.digest === digest);
  return manifest?.layers?.some((layer) => blobs.some((blob) => blob.digest === layer.digest));
}

function expiresAround({ expires_at }: LoadedModel, askedAt: number): boolean {
  const expiry = Date.parse(expires_at ?? '');
  return !(expiry < askedAt - CLOCK_SLACK_MS || expiry > Date.now() + CLOCK_SLACK_MS);
}
