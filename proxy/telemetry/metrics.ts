import { Histogram, Tally } from '../../core/util/metrics.ts';
import type { RouteTable } from '../routing/route-table.ts';
import { DURATION_SECONDS, FIRST_TOKEN_SECONDS } from '../routing/target-stats.ts';
import type { Outcome } from './access-log.ts';
import type { RequestRecord } from './record.ts';

/** The outcomes that alerts read. Every pod has series for every model, so the others appear only as they occur. */
const WATCHED: readonly Outcome[] = [
  'ok',
  'busy',
  'timeout',
  'pin_mismatch',
  'backend_error',
  'backend_unavailable',
  'internal_error',
];

/** What has happened to one model's requests. */
export class ModelCounts {
  readonly outcomes = new Tally(WATCHED);
  failovers = 0;
  firstToken: Histogram | undefined;
  duration: Histogram | undefined;
}

/** The counts behind /metrics. They are kept by what the table names, and never by what a client wrote. */
export class Metrics {
  /** By PinnedModel, for those that have had a request. */
  readonly models = new Map<string, ModelCounts>();
  /** Requests that set out for no backend: lists, health checks, and those refused before a model had them. */
  readonly others = new Tally<Outcome>(['ok', 'busy', 'backend_unavailable', 'no_table', 'internal_error']);
  reloadFailures = 0;
  lastReloadFailed = false;

  tableLoaded({ routes }: RouteTable): void {
    this.lastReloadFailed = false;
    const kept = new Set(routes.map(({ model }) => model.resource));
    for (const resource of this.models.keys()) if (!kept.has(resource)) this.models.delete(resource);
  }

  tableRefused(): void {
    this.reloadFailures += 1;
    this.lastReloadFailed = true;
  }

  requestEnded(record: RequestRecord, outcome: Outcome): void {
    const { pin, head, ending } = record;
    if (pin === undefined) {
      this.others.add(outcome);
      return;
    }
    const counts = this.models.get(pin) ?? new ModelCounts();
    this.models.set(pin, counts);
    counts.outcomes.add(outcome);

    if (record.firstTokenMs !== undefined) {
      counts.firstToken ??= new Histogram(FIRST_TOKEN_SECONDS);
      counts.firstToken.observe(record.firstTokenMs / 1000);
    }
    // A refusal is quick, and would make an outage look like a gain in speed.
    if (!head || !ending) return;
    counts.duration ??= new Histogram(DURATION_SECONDS);
    counts.duration.observe(record.elapsedMs / 1000);
    if (record.failures.length > 0) counts.failovers += 1;
  }
}
