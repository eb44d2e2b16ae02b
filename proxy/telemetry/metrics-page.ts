import { logMetrics } from '../../core/util/log.ts';
import { counter, gauge, type Histogram, histogram, type Sample } from '../../core/util/metrics.ts';
import type { Endpoint } from '../routing/endpoint.ts';
import type { Route, RouteTable } from '../routing/route-table.ts';
import type { RouteTarget } from '../routing/route-target.ts';
import { gpuMetrics } from './gpu-metrics.ts';
import { type Metrics, ModelCounts } from './metrics.ts';

interface Observed {
  revision: string | undefined;
  table: RouteTable;
  metrics: Metrics;
  backends: { waiting: number; endpointsOf(target: RouteTarget): readonly Endpoint[] };
  memory: { held: number; limit: number };
  runners: { recoveries: { metrics(): string } };
}

/** The text of /metrics. It walks the current table, so whatever has left the table has left the page. */
export function metricsPage(state: Observed): string {
  const routes = state.revision === undefined ? [] : state.table.routes;
  return [
    ...ofRequests(routes, state.metrics),
    ...ofAttempts(routes),
    gpuMetrics(routes, state.backends),
    ...ofCapacity(routes, state),
    state.runners.recoveries.metrics(),
    ...ofTable(state),
    logMetrics(),
  ].join('');
}

function ofRequests(routes: readonly Route[], { models, others }: Metrics): string[] {
  const unused = new ModelCounts();
  const all = routes.map(({ model: { resource } }) => [{ model: resource }, models.get(resource) ?? unused] as const);
  const each = (read: (counts: ModelCounts) => number) => all.map(([labels, counts]): Sample => [labels, read(counts)]);
  const timed = (field: 'firstToken' | 'duration') =>
    all.flatMap(([labels, { [field]: times }]): Sample<Histogram>[] => (times ? [[labels, times]] : []));
  return [
    counter('modelpin_requests_total', 'Requests that have ended. Those that set out for no backend have no model.', [
      ...others.samples('outcome'),
      ...all.flatMap(([labels, { outcomes }]) => outcomes.samples('outcome', labels)),
    ]),
    counter(
      'modelpin_failovers_total',
      'Answers for which a backend failed or was passed over.',
      each(({ failovers }) => failovers),
    ),
    counter(
      'modelpin_budget_refusals_total',
      'Prompts refused because they did not fit the context window.',
      each(({ outcomes }) => outcomes.get('context_exceeded') ?? 0),
    ),
    histogram('modelpin_first_token_seconds', 'From arrival to the first output of a stream.', timed('firstToken')),
    histogram('modelpin_request_duration_seconds', 'From arrival to the end of a whole answer.', timed('duration')),
  ];
}

function ofAttempts(routes: readonly Route[]): string[] {
  // A backend that a pin lists twice has one set of counts.
  const groups = routes.flatMap(({ model, targets }) =>
    [...Map.groupBy(targets, ({ stats }) => stats)].map(([stats, same]) => {
      const labels = { model: model.resource, backend: same[0]?.spec.backend ?? '' };
      return { labels, stats, pinned: same.flatMap(({ spec }) => spec.digests ?? '') };
    }),
  );
  const all = groups.map(({ labels, stats }) => [labels, stats] as const);
  const digests = groups.flatMap(({ labels, stats, pinned }) =>
    [...stats.digests]
      .filter(([digest]) => pinned.includes(digest))
      .map(([digest, own]) => [{ ...labels, digest }, own] as const),
  );
  return [
    counter(
      'modelpin_pin_mismatches_total',
      'Times that a server was found off its pin, even if another then answered.',
      all.map(([labels, { failures }]) => [labels, failures.get('drift') ?? 0]),
    ),
    counter(
      'modelpin_attempt_failures_total',
      'Attempts on a backend that failed, even if another then answered.',
      all.flatMap(([labels, { failures }]) => failures.samples('reason', labels)),
    ),
    counter(
      'modelpin_attempts_total',
      'Attempts that a backend answered or failed, by digest.',
      digests.flatMap(([labels, { outcomes }]) => outcomes.samples('outcome', labels)),
    ),
    histogram(
      'modelpin_attempt_first_token_seconds',
      'From the start of an attempt to the first output of its stream, by digest.',
      digests.map(([labels, { firstToken }]) => [labels, firstToken]),
    ),
    histogram(
      'modelpin_attempt_duration_seconds',
      'From the start of an attempt to the end of its whole answer, by digest.',
      digests.map(([labels, { duration }]) => [labels, duration]),
    ),
    counter(
      'modelpin_tokens_total',
      'Tokens of prompts and answers, as the backend counted them. Those of a call that did not end are estimated.',
      all.flatMap(([labels, { tokens }]) => tokens.samples('kind', labels)),
    ),
  ];
}

function ofCapacity(routes: readonly Route[], { backends, memory }: Observed): string[] {
  // A backend's models share its slots.
  const targets = new Map(
    routes.flatMap(({ targets }) => targets.map((target) => [target.spec.backend, target] as const)),
  );
  const each = (read: (target: RouteTarget) => number) =>
    [...targets].map(([backend, target]): Sample => [{ backend }, read(target)]);
  return [
    gauge('modelpin_queue_depth', 'Requests and batch items that wait for a slot.', backends.waiting),
    gauge(
      'modelpin_slots_in_use',
      'Requests that this process has under way on a backend.',
      each((target) => backends.endpointsOf(target).reduce((sum, { inFlight }) => sum + inFlight, 0)),
    ),
    gauge(
      'modelpin_slots',
      "A backend's concurrency times its known addresses; 0 while it is suspended.",
      each((target) => (target.backend.suspend ? 0 : target.backend.concurrency * backends.endpointsOf(target).length)),
    ),
    gauge('modelpin_held_bytes', 'Bodies and unsent answers in memory.', memory.held),
    gauge('modelpin_held_limit_bytes', 'The bound on those, past which requests are refused.', memory.limit),
  ];
}

function ofTable({ revision, metrics }: Observed): string[] {
  return [
    gauge('modelpin_table_info', 'The routing table in use.', revision === undefined ? [] : [[{ revision }, 1]]),
    counter('modelpin_table_reload_failures_total', 'Tables that could not be read.', metrics.reloadFailures),
    gauge(
      'modelpin_table_last_reload_successful',
      'Whether the table was good when it was last read.',
      Number(!metrics.lastReloadFailed),
    ),
  ];
}
