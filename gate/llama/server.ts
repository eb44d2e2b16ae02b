import type { ServerArguments } from '../../core/llama/arguments.ts';
import type { Stamp } from '../../core/store/stamp.ts';
import type { DeliveryReport } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Target } from '../../core/table/schema.ts';
import { allTargets, type Table } from '../../core/table/table.ts';
import { ConnectionPool } from '../../core/upstream/connection-pool.ts';
import type { LoadedModel } from '../../core/upstream/ollama-api.ts';
import { LLAMA_SERVER } from '../../core/upstream/pin.ts';
import type { HttpApi } from '../../proxy/listeners/http/api.ts';
import type { RouteTable } from '../../proxy/routing/route-table.ts';
import type { Accepted, Checker, GatedServer, Installed, Purpose, ServerParts } from '../server.ts';
import { LlamaChecker } from './check.ts';
import { FactCache } from './fact-cache.ts';
import { ChildWatch } from './frozen.ts';
import type { Host } from './host.ts';
import { RouterHost } from './router/host.ts';
import { ownRoutes } from './routes.ts';
import { listingOf } from './served-model.ts';
import { llamaServer } from './session.ts';
import { StartedHost } from './started.ts';
import { LlamaTransport } from './transport.ts';

export interface LlamaOptions {
  /** Where the gate finds the server's `/`, if not at its own. */
  root?: string | undefined;
  /** The server's working directory. */
  folder?: string | undefined;
  args?: ServerArguments | undefined;
}

/** With a store it is a router, whose files the gate delivers. Otherwise it was started with its models. */
export class GatedLlamaServer implements GatedServer {
  readonly name = LLAMA_SERVER;
  readonly protocol = llamaServer;
  readonly limits: GatedServer['limits'];
  readonly routes: HttpApi['routes'];
  readonly #client: ConnectionPool<LlamaTransport>;
  readonly #facts: FactCache;
  readonly #host: Host;
  readonly #children: ChildWatch;
  #targets: Target[] = [];

  constructor(parts: ServerParts, { root = '/', folder, args }: LlamaOptions) {
    const { url, dial, store, stateDir, log, queue } = parts;
    this.#client = new ConnectionPool(url, () => new LlamaTransport(dial, { url }));
    this.#facts = new FactCache(stateDir, log);
    const common = { client: this.#client, facts: this.#facts, view: { root, folder } };
    const host =
      store === undefined
        ? new StartedHost({ ...common, args, dial, queue, log })
        : new RouterHost({ ...parts, ...common, store });
    this.#host = host;
    this.#children = new ChildWatch(
      () => parts.state().runners,
      (target) => host.children(target),
    );
    this.limits = { fits: (next, running) => host.fits(next, running) };
    this.routes = ownRoutes(this.#client, host);
  }

  get settled(): boolean {
    return this.#host.settled;
  }

  slots(model: string): number {
    return this.#host.slots(model);
  }

  /** It keeps the prompts that leave a slot in a cache of its own. */
  losesCache(): boolean {
    return false;
  }

  version(): Promise<string> {
    return this.#host.version();
  }

  async installed(_table: RouteTable, accepted: Accepted): Promise<Installed> {
    await this.#host.version();
    const rows = this.#rows(accepted).map(({ listing }) => listing);
    const distinct = new Map(rows.map((row) => [`${canonicalName(row.name)} ${row.digest}`, row]));
    return { tags: Map.groupBy(distinct.values(), ({ name }) => canonicalName(name)), isRefused: () => false };
  }

  async loaded(): Promise<LoadedModel[]> {
    await this.#host.version();
    const rows = this.#rows(undefined).flatMap(({ target, listing }) => {
      const instance = this.#host.running(target);
      return instance ? { ...listing, context_length: instance.window, expires_at: FOR_EVER } : [];
    });
    return [...new Map(rows.map((row) => [canonicalName(row.name), row])).values()];
  }

  checker(accepted: Accepted, purpose: Purpose): Checker {
    return new LlamaChecker(this.#host, this.#children, accepted, purpose);
  }

  async report(): Promise<DeliveryReport> {
    const refused = this.#targets.flatMap((target) => {
      const { problem } = this.#host.standing(target, undefined);
      return problem ? { model: target.model, ...problem } : [];
    });
    const unpinned = this.#host.unpinned?.();
    return { pins: this.#host.reports(), refused, unpinned: unpinned?.length ? unpinned : undefined };
  }

  blob(digest: string): Stamp | undefined {
    return this.#host.blob(digest);
  }

  async manifest(model: string): Promise<string | undefined> {
    return this.#rows(undefined).find(({ target }) => target.model === model)?.model.lock?.text;
  }

  metrics(): string {
    return this.#host.metrics();
  }

  load(table: Table): void {
    this.#targets = allTargets(table);
    this.#host.load(table);
  }

  close(): void {
    for (const part of [this.#host, this.#facts, this.#client]) part.close();
  }

  /** A caller who accepts no version that is here is shown the one that others get, and judges that for itself. */
  #rows(accepted: Accepted) {
    return this.#targets.flatMap((target) => {
      const model = this.#host.standing(target, accepted).model ?? this.#host.standing(target, undefined).model;
      return model ? { target, model, listing: listingOf(target.model, model) } : [];
    });
  }
}

/** `ollama ps` prints a time this far off as "Forever". */
const FOR_EVER = '2200-01-01T00:00:00Z';
