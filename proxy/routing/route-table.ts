import { canonicalName } from '../../core/table/model-name.ts';
import type { Claim, Model, Refusal, Table } from '../../core/table/table.ts';
import { upstreamKey } from '../../core/upstream/access.ts';
import { quoted } from '../../core/util/text.ts';
import { ProxyError } from '../errors.ts';
import { RouteTarget } from './route-target.ts';
import { TargetStats } from './target-stats.ts';

const NAMES_IN_A_MESSAGE = 50;

/** A model and the ways to it, as one table has them. */
export interface Route {
  model: Model;
  targets: readonly RouteTarget[];
  revision: string;
  /** The prompt has to fit this too. The server keeps the model's window, since another would reload the model. */
  window?: number | undefined;
  /** Holds besides the backend's own. */
  minGpuPercent?: number | undefined;
}

/** One table, ready for look-ups. */
export class RouteTable {
  /** The table as it was read. */
  readonly spec: Table;
  readonly routes: readonly Route[];
  readonly #byName = new Map<string | undefined, Route | Refusal>();
  readonly #targets = new Map<string, RouteTarget>();
  readonly #stats = new Map<string, TargetStats>();

  /** Takes over from `previous` the targets and counts of all that has not changed. */
  constructor(spec: Table, previous?: RouteTable) {
    const { revision, models, backends, refusals } = spec;
    const old = previous ?? this;
    const targetsOf = ({ resource, targets }: Model) =>
      targets.flatMap((spec) => {
        const backend = backends[spec.backend];
        if (!backend) return [];
        const upstream = upstreamKey(spec.backend, backend);
        const stats = keep(this.#stats, old.#stats, [resource, spec.backend], () => new TargetStats());
        // A changed pin starts with a clean record: it may be the very fix for what failed.
        const pin = [resource, spec, backend.runtimeVersion, upstream];
        const target = keep(this.#targets, old.#targets, pin, () => new RouteTarget(spec, backend, upstream, stats));
        target.backend = backend;
        return target;
      });
    this.spec = spec;
    this.routes = models.map((model) => ({ model, targets: targetsOf(model), revision }));
    for (const route of this.routes) this.#index(route.model, route);
    for (const refusal of refusals) this.#index(refusal, refusal);
  }

  has(name: string): boolean {
    return this.#entry(name) !== undefined;
  }

  /** As `resolve`, but undefined where that would throw. */
  find(name: string | undefined): Route | undefined {
    const found = this.#entry(name);
    return found && 'targets' in found ? found : undefined;
  }

  /** The route for a name as a client spells it; for no name, the default model's. `hint` ends the error. */
  resolve(name: string | undefined, hint = () => this.describeNames()): Route {
    const found = this.#entry(name);
    if (!found) {
      const problem =
        name === undefined
          ? 'no model was named (give "model" in a body, or ?model=NAME in a GET), and none has default: true'
          : `model ${quoted(name)} is not pinned`;
      throw new ProxyError('model_not_pinned', `${problem}; ${hint()}`);
    }
    if ('reason' in found) {
      throw new ProxyError('backend_unavailable', `PinnedModel ${found.resource} cannot serve: ${found.reason}`);
    }
    return found;
  }

  describeNames(shown: (route: Route) => boolean = () => true): string {
    const names = this.routes.filter(shown).flatMap(({ model }) => model.names);
    if (names.length === 0) return 'no model is pinned here';
    const more = names.length - NAMES_IN_A_MESSAGE;
    return `pinned here: ${names.slice(0, NAMES_IN_A_MESSAGE).join(', ')}${more > 0 ? ` and ${more} more` : ''}`;
  }

  #entry(name: string | undefined): Route | Refusal | undefined {
    return this.#byName.get(name) ?? (name === undefined ? undefined : this.#byName.get(canonicalName(name)));
  }

  #index(claim: Claim, entry: Route | Refusal): void {
    // Also as it is written, which is how clients mostly ask.
    for (const name of claim.names) this.#byName.set(name, entry).set(canonicalName(name), entry);
    if (claim.default) this.#byName.set(undefined, entry);
  }
}

function keep<T>(current: Map<string, T>, previous: Map<string, T>, identity: unknown[], create: () => T): T {
  const key = JSON.stringify(identity);
  const value = current.get(key) ?? previous.get(key) ?? create();
  current.set(key, value);
  return value;
}
