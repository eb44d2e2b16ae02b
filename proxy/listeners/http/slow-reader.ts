import { formatDuration } from '../../../core/util/duration.ts';
import { settledWithin } from '../../../core/util/wait.ts';
import { ProxyError } from '../../errors.ts';
import type { RequestContext } from '../../pipeline/context.ts';
import type { Reply } from './reply.ts';

/** What the buffers between a backend and a client hold once they are full. */
const STALLED_BYTES = 320 * 1024;
const CHECK_MS = 1000;
/** How long a client may stay behind while others want its slot or its memory, and while none does. */
const CONTENDED_MS = 5000;
const MAX_STALL_MS = 60_000;

/** Waits for a client to read what it has been sent. Throws once that costs others its slot or its memory. */
export async function waitForReader(reply: Reply, { state, memory, slot, signal }: RequestContext): Promise<void> {
  const drained = reply.drained(signal);
  const { refusals } = state.memory;
  memory.unsent = STALLED_BYTES;
  try {
    for (let ms = CHECK_MS; !(await settledWithin(drained, CHECK_MS)); ms += CHECK_MS) {
      const stalled = (why = '') =>
        new ProxyError('client_stalled', `the client was behind the stream for ${formatDuration(ms)}${why}`);
      // Large requests are refused well before the budget is over.
      const crowdsOut = ms >= CONTENDED_MS && state.memory.refusals > refusals;
      if (crowdsOut || memory.isOverdrawn) {
        reply.destroy();
        throw stalled(`, while the ${state.memory.program}'s memory was full`);
      }
      if (ms >= CONTENDED_MS && slot?.isWanted()) throw stalled(', while others waited for its slot');
      if (ms >= MAX_STALL_MS) throw stalled();
    }
    await drained;
  } finally {
    memory.unsent = 0;
  }
}
