import { canonicalName, isCloudName, withTag } from '../../core/table/model-name.ts';
import type { Listing, Tags } from '../../core/upstream/ollama-api.ts';
import { quoted } from '../../core/util/text.ts';
import { modelEntry } from '../../proxy/dialects/openai/models.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { ProxyState } from '../../proxy/pipeline/state.ts';
import type { RouteTable } from '../../proxy/routing/route-table.ts';
import type { Delivery } from '../delivery/delivery.ts';
import { isPinned, resolve } from '../resolve.ts';
import type { StoreFaults } from '../store/faults.ts';
import { Cards } from './cards.ts';
import type { Ollama } from './ollama.ts';
import { passes } from './pass.ts';
import { type Row, type Visibility, visibleRows } from './rows.ts';

/** What the gate knows beyond Ollama's list. */
export interface ListSources {
  faults: Pick<StoreFaults, 'ofModel' | 'ofUnpinned' | 'proving'> | undefined;
  delivery: Pick<Delivery, 'of'>;
}

/** The routes that list models. A sidecar's lists come from its table; these say what Ollama has now. */
export class Lists {
  readonly #state: ProxyState;
  readonly #ollama: Ollama;
  readonly #sources: ListSources;
  readonly #cards: Cards;

  constructor(state: ProxyState, ollama: Ollama, sources: ListSources) {
    this.#state = state;
    this.#ollama = ollama;
    this.#sources = sources;
    this.#cards = new Cards(ollama);
  }

  async tags({ reply, context }: Exchange): Promise<void> {
    reply.json({ models: (await this.#installed(context.options.accepted)).map((row) => this.#entry(row)) });
  }

  async ps({ reply }: Exchange): Promise<void> {
    const loaded = Map.groupBy(await this.#ollama.loaded(), ({ name }) => canonicalName(name));
    reply.json({
      models: this.#visible(loaded, () => false).map(({ name, listing }) => ({ ...listing, name, model: name })),
    });
  }

  async models(exchange: Exchange): Promise<void> {
    const byName = new Map((await this.#installed()).map((row) => [row.name, row]));
    exchange.reply.json({ object: 'list', data: [...byName].map(([id, row]) => this.#model(id, row, exchange)) });
  }

  async model(exchange: Exchange, id: string): Promise<void> {
    const row = (await this.#installed()).find(({ name }) => canonicalName(name) === canonicalName(id));
    if (!row) throw new ProxyError('not_found', `model ${quoted(id)} not found`);
    exchange.reply.json(this.#model(id, row, exchange));
  }

  /** With no table, a probe still learns that Ollama is up, and nobody learns of a model. */
  async #installed(accepted?: readonly string[]): Promise<Row<Listing>[]> {
    const { faults, delivery } = this.#sources;
    if (this.#state.revision === undefined) return this.#ollama.tags().then(() => []);
    await faults?.proving();
    const { tags, sources } = asServed(await this.#ollama.tags(), accepted, this.#state.table, delivery);
    const rows = this.#visible(tags, (name, listings, target) => {
      if (!target) return faults?.ofUnpinned(name, listings) !== undefined;
      const model = sources.get(name) ?? target.model;
      return faults?.ofModel({ ...target, model }, listings) !== undefined;
    });
    await this.#cards.learn(rows.filter(({ route }) => route).map(({ listing }) => listing));
    return rows;
  }

  #visible<T extends Listing>(byName: ReadonlyMap<string, readonly T[]>, isRefused: Visibility['isRefused']): Row<T>[] {
    if (this.#state.revision === undefined) return [];
    const { table } = this.#state;
    return visibleRows(byName, {
      pinned: pinnedNames(table),
      passes: (name) => passes(table) && !isPinned(table, name) && !isCloudName(name),
      isRefused,
    });
  }

  #entry({ name, listing, route }: Row<Listing>): object {
    if (!route) return { ...listing, name, model: name };
    const { window, capabilities, trainedTokens } = this.#describe(listing, route.model.context.tokens);
    const details = { ...listing.details, context_length: window };
    return { ...listing, name, model: name, details, capabilities, trained_tokens: trainedTokens };
  }

  #model(id: string, { listing, route }: Row<Listing>, { request }: Exchange): object {
    if (route) return modelEntry(id, this.#describe(listing, route.model.context.tokens), request.headers);
    const created = Math.floor(Date.parse(listing.modified_at ?? '') / 1000) || 0;
    return { id, object: 'model', created, owned_by: listing.name.split('/').at(-2) ?? 'library' };
  }

  #describe(listing: Listing, tokens: number) {
    const { capabilities = listing.capabilities, trainedTokens } = this.#cards.factsOf(listing) ?? {};
    return { listing, capabilities, trainedTokens, window: Math.min(tokens, trainedTokens ?? tokens) };
  }
}

function pinnedNames(table: RouteTable): Visibility['pinned'] {
  const names = table.routes.flatMap(({ model }) => [...model.names, ...model.targets.map((target) => target.model)]);
  const distinct = new Map(names.map((name) => [canonicalName(name), name]));
  return [...distinct.values()].map((name) => ({ name, route: resolve(table, name, {}) }));
}

/** Where the tag's model would not answer this caller, the version that would stands under its name. `sources` has its own. */
function asServed(
  listed: Tags,
  accepted: readonly string[] | undefined,
  table: RouteTable,
  delivery: ListSources['delivery'],
): { tags: Tags; sources: Map<string, string> } {
  const [tags, sources] = [new Map(listed), new Map<string, string>()];
  for (const { model, digests } of table.routes.flatMap(({ model }) => (model.delivery ? model.targets : []))) {
    const name = canonicalName(model);
    const rows = listed.get(name) ?? [];
    const answers = ({ digest }: Listing) => digests?.includes(digest) && (accepted?.includes(digest) ?? true);
    const state = delivery.of(model)?.reconciler.state;
    if (rows.length > 0 && rows.every(answers) && !state?.yielding) continue;
    const versions = state?.servable(digests, accepted) ?? [];
    const [version] = versions.flatMap((each) => listed.get(canonicalName(each.name)) ?? []).filter(answers);
    if (!version) continue;
    tags.set(name, [{ ...version, name: rows[0]?.name ?? withTag(model) }]);
    sources.set(name, version.name);
  }
  return { tags, sources };
}
