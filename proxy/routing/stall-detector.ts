import { UpstreamError } from '../../core/upstream/error.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { settledWithin, startReplyTimeout, startTimeout } from '../../core/util/wait.ts';
import type { Session, Transport } from '../protocols/protocol.ts';
import type { Endpoint } from './endpoint.ts';

/** How long a call may be silent before its server is probed, and again between probes. */
const QUIET_MS = 1000;
const FIRST_PROBE_MS = 2000;
const SECOND_PROBE_MS = 1500;
/** Through a ClusterIP a probe may land on a frozen replica while the call's own is well. */
const BALANCED_PROBES = 4;

/**
 * Tells a slow server from a dead one. A frozen process keeps its connections open and raises no error, and a cold
 * model is just as silent; only a second connection shows the difference.
 */
export class StallDetector {
  readonly #probes = new WeakMap<Endpoint, { alive: Promise<boolean>; staleAt: number }>();

  /** Closes the transport if its call stalls or its server stops answering. Returns what ends the watch. */
  watch(
    transport: Transport,
    server: Endpoint,
    stallTimeoutMs = Number.POSITIVE_INFINITY,
    slot?: { heldMs?: number },
  ): () => void {
    let watching = true;
    const probe = async (): Promise<void> => {
      const alive = await this.#isAlive(server);
      if (alive || !watching || transport.silentMs < FIRST_PROBE_MS) return;
      transport.close(new UpstreamError('unreachable', 'the server stopped answering'));
    };
    const look = (): void => {
      const { silentMs } = transport;
      // A request that was sent ahead is silent until it has its slot.
      const stalledMs = Math.min(silentMs, slot?.heldMs ?? silentMs);
      if (stalledMs >= stallTimeoutMs) {
        transport.close(
          new UpstreamError('stalled', `silent for its stallTimeout of ${formatDuration(stallTimeoutMs)}`),
        );
        return;
      }
      if (silentMs >= QUIET_MS) void probe();
      const untilQuiet = silentMs < QUIET_MS ? QUIET_MS - silentMs : QUIET_MS;
      timer = startTimeout(look, Math.min(untilQuiet, stallTimeoutMs - stalledMs));
    };
    let timer = startTimeout(look, Math.min(QUIET_MS, stallTimeoutMs));
    return () => {
      watching = false;
      clearTimeout(timer);
    };
  }

  /** All the calls on a server share one probe. */
  #isAlive(server: Endpoint): Promise<boolean> {
    const last = this.#probes.get(server);
    if (last && performance.now() < last.staleAt) return last.alive;
    const probe = { alive: probeServer(server), staleAt: Number.POSITIVE_INFINITY };
    this.#probes.set(server, probe);
    void probe.alive.then((alive) => {
      probe.staleAt = alive ? performance.now() + QUIET_MS / 4 : 0;
    });
    return probe.alive;
  }
}

/** One miss is not proof: this process may itself have been held up, or the idle connection gone bad. */
async function probeServer(server: Endpoint): Promise<boolean> {
  if (await responds(server, server.reuse() ?? server.dial(), FIRST_PROBE_MS)) return true;
  const sessions = Array.from({ length: server.balanced ? BALANCED_PROBES : 1 }, () => server.dial());
  return (await Promise.all(sessions.map((session) => responds(server, session, SECOND_PROBE_MS)))).includes(true);
}

/**
 * Only silence counts. A server that refuses new connections may be finishing its last answers, and had it died,
 * the call's own connection would have been closed.
 */
async function responds(server: Endpoint, session: Session, withinMs: number): Promise<boolean> {
  const responded = await settledWithin(session.ping(), withinMs, startReplyTimeout);
  if (responded) server.keep(session);
  else session.transport.close();
  return responded;
}
