import { waitFor } from '../../scripts/lab/wait.ts';
import { listed } from './report.ts';

const GAUGES = ['modelpin_slots_in_use', 'modelpin_queue_depth', 'modelpin_held_bytes'];
/** Longer than a probe of a frozen server, or the wait for the rest of a refused body. */
const SETTLE_MS = 10_000;

/** Notes what an unused subject holds. What this returns requires, once the clients have gone, that it holds no more. */
export async function watchLeftovers(subject, closeIdle = () => subject.load({ backends: {}, models: [] })) {
  const before = await subject.resources();

  async function ownCounts() {
    const values = await Promise.all(GAUGES.map(async (name) => [name, await subject.gauge(name)]));
    return values.filter(([, value]) => value !== 0);
  }

  async function handles() {
    const extra = Object.entries(await subject.resources()).map(([kind, count]) => [kind, count - (before[kind] ?? 0)]);
    return extra.filter(([, count]) => count > 0);
  }

  return async (report) => {
    const held = await settled(ownCounts);
    // Idle connections are kept on purpose, at a sidecar until their address leaves the table. Any other is lost.
    await closeIdle();
    const left = Object.fromEntries([...held, ...(await settled(handles))]);
    report.require(Object.keys(left).length === 0, `slots, waiters, bytes, sockets and timers left: ${listed(left)}`);
  };
}

async function settled(look) {
  let last = [['unanswered look at the subject', 1]];
  const isClear = async () => {
    last = await look();
    return last.length === 0;
  };
  await waitFor('nothing to be left', isClear, SETTLE_MS).catch(() => {});
  return last;
}
