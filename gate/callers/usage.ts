import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { counter, gauge, type Sample, Tally } from '../../core/util/metrics.ts';
import type { HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Outcome } from '../../proxy/telemetry/access-log.ts';
import type { RequestRecord } from '../../proxy/telemetry/record.ts';
import type { Identity } from '../queue/next.ts';
import type { Quotas } from './quotas.ts';
import { UseByModel } from './use-by-model.ts';

/** What the kubelet, the operator and a sidecar's first question ask. These are not counted. */
const PROBE_ROUTES: ReadonlySet<string> = new Set([
  'GET /',
  'GET /api/version',
  'GET /api/tags',
  `GET ${DELIVERY_PATH}`,
]);

/** The operator's label. It only looks, so it is not counted either. */
export const OPERATOR = 'operator';

/** Further callers are counted together. The log still names each. */
const MAX_CALLERS = 200;
const OTHERS = 'other';

/** The name under which a request's use is counted. A caller can choose an unpinned model's name, so those share one. */
export function modelOf({ model, unpinned }: RequestRecord): string {
  return unpinned || model === undefined ? '(unpinned)' : model;
}

class CallerUsage {
  readonly requests = new Tally<Outcome>(['ok', 'busy']);
  readonly tokens = new Tally<'prompt' | 'output'>(['prompt', 'output']);
  queueSeconds = 0;
  serverSeconds = 0;
  yields = 0;
  yieldedSeconds = 0;
}

/** What each caller has used of the server. */
export class Usage {
  readonly quotas: Quotas;
  readonly #callers = new Map<string, CallerUsage>();
  readonly #byModel = new UseByModel();
  readonly #serverRoutes: HttpApi['routes'];

  /** Those of the server's own routes that are read with GET are for its probes and scrapers. */
  constructor(quotas: Quotas, serverRoutes: HttpApi['routes'] = {}) {
    this.quotas = quotas;
    this.#serverRoutes = serverRoutes;
    this.#of('anonymous').requests.add('unauthorized', 0);
    // After a restart, a caller's quota shows before its next request.
    for (const { caller } of quotas.daily.today()) if (!caller.startsWith('anonymous/')) this.#of(caller);
  }

  isProbe(route: string): boolean {
    return PROBE_ROUTES.has(route) || (route.startsWith('GET ') && route in this.#serverRoutes);
  }

  add({ name, label }: Identity, route: string, record: RequestRecord, outcome: Outcome): void {
    // The operator asks for the loaded models too, and shows no token to a gate that admits anyone.
    const onlyLooks = this.isProbe(route) || (route === 'GET /api/ps' && outcome === 'ok');
    if (onlyLooks || label === OPERATOR) return;
    const { tokens, queueMs, serverMs } = record;
    const usage = this.#of(label);
    usage.requests.add(outcome);
    usage.tokens.add('prompt', tokens.prompt);
    usage.tokens.add('output', tokens.output);
    usage.queueSeconds += queueMs / 1000;
    usage.serverSeconds += serverMs / 1000;
    if (tokens.prompt + tokens.output === 0) return;
    this.quotas.daily.add(name, modelOf(record), { requests: 1 });
    this.#byModel.add(this.#labelFor(label), modelOf(record), record);
  }

  yielded(label: string, lostMs: number): void {
    const usage = this.#of(label);
    usage.yields += 1;
    usage.yieldedSeconds += lostMs / 1000;
  }

  /** `waiting` has the requests in the queue now, by their caller's label. */
  metrics(waiting: Iterable<readonly [string, number]>): string {
    const queued = new Tally<string>([...this.#callers.keys()]);
    for (const [label, count] of waiting) queued.add(this.#labelFor(label), count);
    const all = [...this.#callers].map(([caller, usage]) => [{ caller }, usage] as const);
    const each = (read: (usage: CallerUsage) => number) => all.map(([labels, usage]): Sample => [labels, read(usage)]);
    return [
      counter(
        'modelpin_gate_requests_total',
        "Requests that have ended, but for the probes' routes.",
        all.flatMap(([labels, { requests }]) => requests.samples('outcome', labels)),
      ),
      counter(
        'modelpin_gate_tokens_total',
        'Tokens of prompts and answers. Those of a call that did not end are estimated.',
        all.flatMap(([labels, { tokens }]) => tokens.samples('kind', labels)),
      ),
      counter(
        'modelpin_gate_queue_seconds_total',
        'Time spent waiting for a slot.',
        each(({ queueSeconds }) => queueSeconds),
      ),
      counter(
        'modelpin_gate_server_seconds_total',
        'Time spent holding a slot.',
        each(({ serverSeconds }) => serverSeconds),
      ),
      counter(
        'modelpin_gate_yields_total',
        'Times that a request was stopped for a better one, to run again later.',
        each(({ yields }) => yields),
      ),
      counter(
        'modelpin_gate_yielded_seconds_total',
        'Time on a slot that those requests lost.',
        each(({ yieldedSeconds }) => yieldedSeconds),
      ),
      gauge('modelpin_gate_waiting', 'Requests that wait for a slot.', queued.samples('caller')),
      gauge(
        'modelpin_gate_quota_used_ratio',
        "The part of a key's or a namespace's tokensPerDay that it has used today.",
        all.flatMap(([labels]): Sample[] => {
          const quota = this.quotas.of(labels.caller);
          return quota ? [[labels, quota.used / quota.allowed]] : [];
        }),
      ),
      this.#byModel.metrics(),
    ].join('');
  }

  #labelFor(label: string): string {
    return this.#callers.has(label) || this.#callers.size < MAX_CALLERS ? label : OTHERS;
  }

  #of(wanted: string): CallerUsage {
    const label = this.#labelFor(wanted);
    const usage = this.#callers.get(label) ?? new CallerUsage();
    this.#callers.set(label, usage);
    return usage;
  }
}
