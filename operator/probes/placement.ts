import { readLoaded, type Tags } from '../../core/upstream/ollama-api.ts';
import { launchedBy, leastGpuPercent } from '../../core/upstream/placement.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';

/** From 0.32.4, Ollama lists its runners only once none is loading, and the round does not wait for that. */
const BRIEFLY = { timeoutMs: 1000 };

/** By digest, how much of each of these models is in GPU memory, if it is loaded. A failure costs only the figures. */
export async function readGpuPercents(client: HttpClient, tags: Tags): Promise<ReadonlyMap<string, number>> {
  const loaded = tags.size > 0 ? await readLoaded(client, BRIEFLY).catch(() => []) : [];
  return new Map(
    [...tags.values()].flatMap((rows) => {
      const percent = leastGpuPercent(rows.flatMap((row) => launchedBy(row, loaded)));
      return percent === undefined ? [] : rows.map(({ digest }) => [digest, percent] as const);
    }),
  );
}
