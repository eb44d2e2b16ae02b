// A gate's lists of models. A sidecar's come from its table; these say what the server has now.

import { canonicalName, isCloudName } from '../../core/table/model-name.ts';
import { isRemote, type Listing } from '../../core/upstream/ollama-api.ts';
import { quoted } from '../../core/util/text.ts';
import { running } from '../../proxy/dialects/ollama/models.ts';
import { modelEntry } from '../../proxy/dialects/openai/models.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Handler } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import { allowsName } from '../callers/allowed-models.ts';
import { callerOf } from '../callers/caller.ts';
import { checkName } from '../ollama/decide.ts';
import { checkAllowed } from '../ollama/pass.ts';
import { isConsumer, isPinned, namedRoutes, passes } from '../resolve.ts';
import type { GatedServer } from '../server.ts';
import { type Row, type Visibility, visibleRows } from './rows.ts';

/** A card's listed fields do not depend on the server's version. */
export const ANY_RUNTIME = '';

export function listRoutes(server: GatedServer) {
  /** With no table, a probe still learns that the server is up, and nobody learns of a model. */
  async function installed(exchange: Exchange): Promise<Row<Listing>[]> {
    const { state, context } = exchange;
    if (!state.loaded) return server.version().then(() => []);
    const { tags, isRefused, describe } = await server.installed(state.table, callerOf(context).asked.accepted);
    const rows = visible(exchange, tags, isRefused);
    const unread = rows.filter(
      ({ route, listing }) => route && !isRemote(listing) && !state.modelInfo.listed(listing, ANY_RUNTIME),
    );
    await Promise.all(unread.map(({ listing }) => describe?.(listing)));
    return rows;
  }

  const root: Handler = async (...args) => {
    await server.version();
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
    const loaded = Map.groupBy(await server.loaded(), ({ name }) => canonicalName(name));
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
    if (passes(table) && !isPinned(table, id)) {
      checkName('model', id);
      checkAllowed(exchange, id);
    } else exchange.context.resolve(id);
    const row = (await installed(exchange)).find(({ name }) => canonicalName(name) === canonicalName(id));
    if (!row) throw new ProxyError('not_found', `model ${quoted(id)} not found`);
    exchange.sendWithinBudget(openAiEntry(exchange, id, row));
  };

  const version: Handler = async ({ reply }) => reply.json({ version: await server.version() });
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
  const caller = callerOf(context);
  const passesOthers = passes(table) && isConsumer(table, caller);
  return visibleRows(byName, {
    pinned: namedRoutes(table, caller),
    passes: (name) =>
      passesOthers && !isPinned(table, name) && !isCloudName(name) && allowsName(table, caller.name, name),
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
