// What the gate is doing now. It has names and counts, and nothing of a request's body but the model's name.

import type { Activity, RequestGroup } from '../../core/pod/activity.ts';
import { gpuPercentOf } from '../../core/upstream/placement.ts';
import { messageOf } from '../../core/util/errors.ts';
import { clip } from '../../core/util/text.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { ProxyState } from '../../proxy/pipeline/context.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import { BACKGROUND, type Work } from '../queue/next.ts';
import type { GatedServer } from '../server.ts';

/** The queue matters most while the server hangs. */
const SERVER_WAIT_MS = 1500;
const MAX_ROWS = 100;

export interface ActivityParts {
  state: ProxyState;
  server: GatedServer;
  queue: FairQueue;
}

export async function describeActivity({ state, server, queue }: ActivityParts, port: number): Promise<Activity> {
  const ofServer = await describeServer(server);
  const { running, lines } = queue.requests();
  const now = performance.now();
  return {
    backend: Object.keys(state.loaded?.spec.backends ?? {})[0] ?? null,
    port,
    ...ofServer,
    running: grouped(running.map((work) => ({ work, requests: 1, ms: now - work.startedAt }))),
    waiting: grouped(lines.map((work) => ({ work, requests: work.waiters.length, ms: now - work.arrivedAt }))),
    today: bounded([]),
  };
}

async function describeServer(server: GatedServer): Promise<Pick<Activity, 'server' | 'loaded'>> {
  const { name } = server;
  const asking = Promise.all([server.version(), server.loaded()]);
  try {
    if (!(await settledWithin(asking, SERVER_WAIT_MS))) throw new Error(`no answer within ${SERVER_WAIT_MS / 1000}s`);
    const [version, loaded] = await asking;
    const models = loaded.map((model) => ({
      model: clip(model.name),
      digest: clip(model.digest),
      bytes: model.size || null,
      gpuPercent: gpuPercentOf(model) ?? null,
      contextTokens: model.context_length ?? null,
    }));
    models.sort((a, b) => a.model.localeCompare(b.model));
    return { server: { name, version: clip(version), error: null }, loaded: bounded(models) };
  } catch (error) {
    return { server: { name, version: null, error: clip(messageOf(error)) }, loaded: null };
  }
}

/** One row for each caller, model and priority, so that one caller's backlog hides nobody. Better priorities first. */
function grouped(parts: readonly { work: Work; requests: number; ms: number }[]): Activity['running'] {
  const groups = new Map<string, RequestGroup>();
  for (const { work, requests, ms } of parts) {
    const [caller, model] = [clip(work.caller.name), clip(work.model)];
    const priority = work.priority === BACKGROUND ? null : work.priority;
    const key = JSON.stringify([caller, model, priority]);
    const group = groups.get(key) ?? { caller, model, priority, requests: 0, longestSeconds: 0 };
    group.requests += requests;
    group.longestSeconds = Math.max(group.longestSeconds, Math.round(ms / 100) / 10);
    groups.set(key, group);
  }
  const rank = ({ priority }: RequestGroup) => priority ?? Number.MAX_SAFE_INTEGER;
  const rows = [...groups.values()].sort((a, b) => rank(a) - rank(b) || b.longestSeconds - a.longestSeconds);
  return { requests: parts.reduce((sum, { requests }) => sum + requests, 0), ...bounded(rows) };
}

function bounded<Row>(rows: readonly Row[], most = MAX_ROWS): { rows: Row[]; omitted: number } {
  return { rows: rows.slice(0, most), omitted: Math.max(0, rows.length - most) };
}
