// The window that a server already gives a model. A pin with a smaller one would refuse prompts that work today.
import type { Connection } from '../../core/upstream/connection.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { type Listing, readLoaded } from '../../core/upstream/ollama-api.ts';
import { launchedBy } from '../../core/upstream/placement.ts';

/** From 0.32.4, Ollama lists its runners only once none is loading. */
const PATIENT = { timeoutMs: 30_000 };

/** Undefined if the model is not loaded, or the server does not tell. It may close the connection. */
export async function readLoadedWindow(connection: Connection, listing: Listing): Promise<number | undefined> {
  const loaded = await readLoaded(connection, PATIENT).catch((error: unknown) =>
    error instanceof UpstreamError ? [] : Promise.reject(error),
  );
  const windows = launchedBy(listing, loaded).flatMap(({ context_length: tokens }) => tokens ?? []);
  return windows.length > 0 ? Math.floor(Math.max(...windows)) : undefined;
}
