import { canonicalName } from '../../core/table/model-name.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { type RunnerUse, sharesLaunches } from '../../core/upstream/launch.ts';
import type { Launches } from '../../core/upstream/launches.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';

/** How a request with no pin would launch its runner, so that the queue keeps it apart from pins on those weights. */
export async function unpinnedUse(
  ollama: OllamaClient,
  launches: Launches,
  tags: Tags,
  subject: string,
  runner?: string,
): Promise<RunnerUse | undefined> {
  const rows = tags.get(canonicalName(subject)) ?? [];
  // Ollama lists capabilities from 0.30, so an older one is asked nothing more.
  if (!rows.some(({ capabilities }) => capabilities)) return undefined;
  try {
    const version = await ollama.version();
    if (!sharesLaunches(version)) return undefined;
    const launch = await ollama.use((connection) => launches.ofName(connection, version, rows, runner));
    return launch ? { launch, guarded: false } : undefined;
  } catch (error) {
    // Ollama tells the caller what ails this model, and a pin still checks the runner before and after its answer.
    if (error instanceof UpstreamError) return undefined;
    throw error;
  }
}
