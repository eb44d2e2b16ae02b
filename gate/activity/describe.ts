// What the gate is doing now. It has names and counts, and nothing of a request's body but the model's name.

import type { Activity, CallerUse, RequestGroup } from '../../core/pod/activity.ts';
import { type GatePolicy, limitOf } from '../../core/table/gate.ts';
import { gpuPercentOf } from '../../core/upstream/placement.ts';
import { messageOf } from '../../core/util/errors.ts';
import { sum } from '../../core/util/sum.ts';
import { clip } from '../../core/util/text.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { ProxyState } from '../../proxy/pipeline/context.ts';
import type { DailyUse, UseRow } from '../callers/daily-use.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import { BACKGROUND, type Work } from '../queue/next.ts';
import type { GatedServer } from '../server.ts';

/** The queue matters most while the server hangs. */
const SERVER_WAIT_MS = 1500;
const MAX_ROWS = 100;
const MAX_MODELS_PER_CALLER = 20;

type Policy = GatePolicy | undefined;

export interface ActivityParts {
  state: ProxyState;
  server: GatedServer;
  queue: FairQueue;
  daily: DailyUse;
}

export async function describeActivity(parts: ActivityParts, port: number): Promise<Activity> {
  const { state, server, queue, daily } = parts;
  const ofServer = await describeServer(server);
  const { running, lines } = queue.requests();
  const [now, policy] = [performance.now(), state.loaded?.spec.gate];
  return {
    backend:
      Object.keys(state.loaded?.spec.backends ?? {})[0]
        ?.split('/')
        .at(-1) ?? null,
    port,
    ...ofServer,
    running: grouped(
      policy,
      running.map((work) => ({ work, requests: 1, ms: now - work.startedAt })),
    ),
    waiting: grouped(
      policy,
      lines.map((work) => ({ work, requests: work.waiters.length, ms: now - work.arrivedAt })),
    ),
    today: byCaller(policy, daily.today()),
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
function grouped(policy: Policy, parts: readonly { work: Work; requests: number; ms: number }[]): Activity['running'] {
  const groups = new Map<string, RequestGroup>();
  for (const { work, requests, ms } of parts) {
    const [caller, model] = [clip(work.caller.name), clip(work.model)];
    const priority = work.priority === BACKGROUND ? null : work.priority;
    const key = JSON.stringify([caller, model, priority]);
    const { maxRunning = null } = limitOf(policy, work.caller.name) ?? {};
    const group = groups.get(key) ?? { caller, model, priority, requests: 0, longestSeconds: 0, maxRunning };
    group.requests += requests;
    group.longestSeconds = Math.max(group.longestSeconds, Math.round(ms / 100) / 10);
    groups.set(key, group);
  }
  const rank = ({ priority }: RequestGroup) => priority ?? Number.MAX_SAFE_INTEGER;
  const rows = [...groups.values()].sort((a, b) => rank(a) - rank(b) || b.longestSeconds - a.longestSeconds);
  return { requests: sum(parts.map(({ requests }) => requests)), ...bounded(rows) };
}

/** Callers that have reached their limit come first, and then those that have used the most. */
function byCaller(policy: Policy, use: readonly UseRow[]): Activity['today'] {
  const tokensOf = ({ promptTokens, outputTokens }: UseRow) => promptTokens + outputTokens;
  const callers = [...Map.groupBy(use, ({ caller }) => caller)].map(([caller, rows]) => {
    const models = rows.sort((a, b) => tokensOf(b) - tokensOf(a)).map(({ caller: _, ...row }) => row);
    return {
      caller: clip(caller),
      tokens: sum(rows.map(tokensOf)),
      tokensPerDay: limitOf(policy, caller)?.tokensPerDay ?? null,
      models: bounded(models, MAX_MODELS_PER_CALLER),
    };
  });
  const reached = ({ tokens, tokensPerDay }: CallerUse) => Number(tokensPerDay !== null && tokens >= tokensPerDay);
  return bounded(callers.sort((a, b) => reached(b) - reached(a) || b.tokens - a.tokens));
}

function bounded<Row>(rows: readonly Row[], most = MAX_ROWS): { rows: Row[]; omitted: number } {
  return { rows: rows.slice(0, most), omitted: Math.max(0, rows.length - most) };
}
