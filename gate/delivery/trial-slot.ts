import { DEFAULT_CALLER_PRIORITY } from '../../core/table/gate.ts';
import type { Launches } from '../../core/upstream/launches.ts';
import type { SlotRequest } from '../../delivery/jobs.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import type { Ollama } from '../routes/ollama.ts';
import { unpinnedUse } from '../routes/runner-use.ts';

const CALLER = { name: 'trial', label: 'trial', priority: DEFAULT_CALLER_PRIORITY };

/** A trial waits its turn as a caller does, and never shares a runner with a version that has another kind of template. */
export async function trialSlot(
  queue: Pick<FairQueue, 'turn'>,
  ollama: Ollama,
  launches: Launches,
  request: SlotRequest,
): Promise<() => void> {
  const use = await unpinnedUse(ollama, launches, await ollama.tags(), { subject: request.model });
  return queue.turn({ ...request, caller: CALLER, runner: use && { ...use, guarded: true } });
}
