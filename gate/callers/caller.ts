import { DEFAULT_CALLER_PRIORITY } from '../../core/table/gate.ts';
import type { Caller, RequestContext } from '../../proxy/pipeline/context.ts';
import type { Route, RouteTable } from '../../proxy/routing/route-table.ts';
import type { Outcome } from '../../proxy/telemetry/access-log.ts';
import type { RequestRecord } from '../../proxy/telemetry/record.ts';
import type { Identity } from '../queue/next.ts';
import { type Asked, type Asker, mayUse, resolve } from '../resolve.ts';
import { modelOf, type Usage } from './usage.ts';

/** Who sent one request to the gate. */
export class GateCaller implements Caller, Identity, Asker {
  readonly name: string;
  readonly label: string;
  readonly priority: number;
  readonly preemptible: boolean | undefined;
  readonly namespace: string | undefined;
  readonly asked: Asked;
  /** Throws if the gate would no longer let it in, as when its key has been removed. */
  checkLogin: () => void = () => {};
  /** False for a check of a login. */
  counted = true;
  readonly #usage: Usage;

  constructor(
    { name, label, priority, preemptible, namespace }: Identity & { namespace?: string | undefined },
    asked: Asked,
    usage: Usage,
  ) {
    this.name = name;
    this.label = label;
    this.priority = priority;
    this.preemptible = preemptible;
    this.namespace = namespace;
    this.asked = asked;
    this.#usage = usage;
  }

  get anonymous(): boolean {
    return this.label === 'anonymous';
  }

  resolve(table: RouteTable, name: string | undefined): Route {
    this.checkLogin();
    return resolve(table, name, this);
  }

  describeNames(table: RouteTable): string {
    return table.describeNames((route) => mayUse(table, route, this));
  }

  /** A preemptible request keeps half of its timeout for running again. That of background work starts anew. */
  yieldsUntil({ options, startedAt }: RequestContext, timeoutMs: number): number | undefined {
    if (options.background) return Number.POSITIVE_INFINITY;
    return this.preemptible ? startedAt + timeoutMs / 2 : undefined;
  }

  yielded(lostMs: number): void {
    this.#usage.yielded(this.label, lostMs);
  }

  /** Throws if it has used up today's tokens. */
  checkQuota(): void {
    this.#usage.quotas.check(this.name);
  }

  spent(record: RequestRecord, promptTokens: number, outputTokens: number): void {
    this.#usage.quotas.charge(this.name, modelOf(record), promptTokens, outputTokens);
  }

  ended(route: string, record: RequestRecord, outcome: Outcome): void {
    if (this.counted) this.#usage.add(this, route, record, outcome);
  }
}

export function callerOf({ caller }: RequestContext): GateCaller {
  if (caller instanceof GateCaller) return caller;
  throw new Error('a request reached its route with no caller');
}

/** For work that the gate does of its own accord. */
export function ownIdentity(name: string): Identity {
  return { name, label: name, priority: DEFAULT_CALLER_PRIORITY };
}
