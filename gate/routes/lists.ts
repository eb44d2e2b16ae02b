// A gate's lists of models. A sidecar's come from its table; these say what Ollama has now.
import { canonicalName, isCloudName, withTag } from '../../core/table/model-name.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { isRemote, type Listing, readCard, type Tags } from '../../core/upstream/ollama-api.ts';
import { sameListing } from '../../core/upstream/pin.ts';
import { quoted } from '../../core/util/text.ts';
import { running } from '../../proxy/dialects/ollama/models.ts';
import { modelEntry } from '../../proxy/dialects/openai/models.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Handler } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { RouteTable } from '../../proxy/routing/route-table.ts';
import { callerOf } from '../callers/caller.ts';
import { isConsumer, isPinned, namedRoutes, passes } from '../resolve.ts';
import { checkName } from './decide.ts';
import type { RouteParts } from './parts.ts';
import { type Row, type Visibility, visibleRows } from './rows.ts';

/** The kubelet gives a probe one second. A card that takes longer is there for a later list. */
const CARD_WAIT_MS = 500;
/** A card's listed fields do not depend on Ollama's version. */
const ANY_RUNTIME = '';

export function listRoutes({ ollama, delivery, faults }: RouteParts) {
  /** With no table, a probe still learns that Ollama is up, and nobody learns of a model. */
  async function installed(exchange: Exchange): Promise<Row<Listing>[]> {
    const { state, context } = exchange;
    if (!state.loaded) return ollama.tags().then(() => []);
    await faults?.proving();
    const { tags, sources } = asServed(await ollama.tags(), callerOf(context).asked.accepted, state.table, delivery);
    const rows = visible(exchange, tags, (name, listings, target) => {
      if (!target) return faults?.ofUnpinned(name, listings) !== undefined;
      return faults?.ofModel({ ...target, model: sources.get(name) ?? target.model }, listings) !== undefined;
    });
    const unread = rows.filter(
      ({ route, listing }) => route && !isRemote(listing) && !state.modelInfo.listed(listing, ANY_RUNTIME),
    );
    await Promise.all(unread.map(({ listing }) => readFacts(exchange, listing)));
    return rows;
  }

  function readFacts({ state: { modelInfo } }: Exchange, listing: Listing): Promise<unknown> {
    const { name, digest } = listing;
    const check = { model: name, digest, runtime: ANY_RUNTIME, refusesOverflow: true, listing };
    const describe = () => ollama.use((connection) => readCard(connection, name));
    async function confirm(): Promise<void> {
      const rows = (await ollama.tags()).get(canonicalName(name)) ?? [];
      if (!rows.some((row) => sameListing(listing, row))) throw new UpstreamError('drift', `${name} has moved`);
    }
    return modelInfo.readForList(digest, ollama, CARD_WAIT_MS, () =>
      modelInfo.card({ check, session: { describe }, confirm }),
    );
  }

  const root: Handler = async (...args) => {
    await ollama.version();
    return running(...args);
  };

  const tags: Handler = async (exchange) => {
    const models = (await installed(exchange)).map(({ name, listing, route }) => {
      if (!route) return { ...listing, name, model: name };
      const { window, capabilities, trainedTokens } = factsOf(exchange, listing, route.model.context.tokens);
      const details = { ...listing.details, context_length: window };
      return { ...listing, name, model: name, details, capabilities, trained_tokens: trainedTokens };
    });
    exchange.sendWithinBudget({ models });
  };

  const ps: Handler = async (exchange) => {
    const loaded = Map.groupBy(await ollama.loaded(), ({ name }) => canonicalName(name));
    const rows = visible(exchange, loaded, () => false);
    exchange.sendWithinBudget({ models: rows.map(({ name, listing }) => ({ ...listing, name, model: name })) });
  };

  const models: Handler = async (exchange) => {
    const byName = new Map((await installed(exchange)).map((row) => [row.name, row]));
    exchange.sendWithinBudget({ object: 'list', data: [...byName].map(([id, row]) => openAiEntry(exchange, id, row)) });
  };

  const model: Handler = async (exchange, params) => {
    const id = String(params['*']);
    const { table } = exchange.state;
    if (passes(table) && !isPinned(table, id)) checkName('model', id);
    else exchange.context.resolve(id);
    const row = (await installed(exchange)).find(({ name }) => canonicalName(name) === canonicalName(id));
    if (!row) throw new ProxyError('not_found', `model ${quoted(id)} not found`);
    exchange.sendWithinBudget(openAiEntry(exchange, id, row));
  };

  const version: Handler = async ({ reply }) => reply.json({ version: await ollama.version() });
  return {
    ollama: { 'GET /': root, 'GET /api/version': version, 'GET /api/tags': tags, 'GET /api/ps': ps },
    openai: { 'GET /v1/models': models, 'GET /v1/models/*': model },
  };
}

function visible<T extends Listing>(
  { state: { table }, context }: Exchange,
  byName: ReadonlyMap<string, readonly T[]>,
  isRefused: Visibility['isRefused'],
): Row<T>[] {
  const passesOthers = passes(table) && isConsumer(table, callerOf(context));
  return visibleRows(byName, {
    pinned: namedRoutes(table, callerOf(context)),
    passes: (name) => passesOthers && !isPinned(table, name) && !isCloudName(name),
    isRefused,
  });
}

function factsOf({ state }: Exchange, listing: Listing, tokens: number) {
  const { capabilities = listing.capabilities, trainedTokens } = state.modelInfo.listed(listing, ANY_RUNTIME) ?? {};
  return { capabilities, trainedTokens, window: Math.min(tokens, trainedTokens ?? tokens) };
}

function openAiEntry(exchange: Exchange, id: string, { listing, route }: Row<Listing>): object {
  if (route) return modelEntry(id, factsOf(exchange, listing, route.model.context.tokens), exchange.request.headers);
  const created = Math.floor(Date.parse(listing.modified_at ?? '') / 1000) || 0;
  return { id, object: 'model', created, owned_by: listing.name.split('/').at(-2) ?? 'library' };
}

/** Where the tag's model would not answer this caller, the version that would stands under its name. `sources` has its own. */
function asServed(
  listed: Tags,
  accepted: readonly string[] | null | undefined,
  table: RouteTable,
  delivery: RouteParts['delivery'],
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
