// Lists are merged from what each gate shows to the caller, so they hold nothing that the caller may not use.

import { canonicalName } from '../../core/table/model-name.ts';
import { readVersion } from '../../core/upstream/ollama-api.ts';
import type { HttpRequest } from '../../core/upstream/short-reply.ts';
import type { JsonObject } from '../../core/util/json.ts';
import { isObject, parseObject } from '../../core/util/json.ts';
import { running } from '../../proxy/dialects/ollama/models.ts';
import { ClientGone, ProxyError } from '../../proxy/errors.ts';
import type { Handler, HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import type { Router } from '../../router/router.ts';
import { asCaller } from '../forwarded.ts';
import { askGate, atGate, gatesOf, isReply, routeTargets, unsuspended } from '../gates.ts';
import { mostTelling } from '../refusals.ts';
import { relay } from './relay.ts';

/** As bytes, parsed, and written out again. */
const COPIES = 3;
/** A gate holds a signed call for up to 5 s, until its own clock has caught up with the signer's. */
const SIGNED_TIMEOUT_MS = 10_000;

interface Entry {
  fields: JsonObject;
  /** The gate that listed it. */
  gate: ModelEndpoint;
}

export function listRoutes(router: Router): Record<'ollama' | 'openai', HttpApi['routes']> {
  /** The entries of the table's models, each once, and each from one of that model's own gates. */
  async function models(exchange: Exchange, path: string, field: string, key: string): Promise<JsonObject[]> {
    // A stranger's probe.
    if (!exchange.context.caller) return [];
    const { table } = exchange.state;
    const gates = await gatesOf(router, unsuspended(routeTargets(table)));
    const entries = (await gather(exchange, gates, path, field)).flatMap(({ fields, gate }) => {
      const name = String(fields[key]);
      const isServed = table.find(name)?.targets.some(({ upstreamKey }) => upstreamKey === gate.target.upstreamKey);
      return isServed ? { name: canonicalName(name), fields } : [];
    });
    const byName = [...Map.groupBy(entries, ({ name }) => name)].sort(([a], [b]) => a.localeCompare(b));
    return byName.flatMap(([, same]) => same.slice(0, 1)).map(({ fields }) => fields);
  }

  const ollama =
    (path: string): Handler =>
    async (exchange) =>
      exchange.sendWithinBudget({ models: await models(exchange, path, 'models', 'name') });

  const openAiList: Handler = async (exchange) =>
    exchange.sendWithinBudget({ object: 'list', data: await models(exchange, '/v1/models', 'data', 'id') });

  const openAiEntry: Handler = async (exchange, params) => {
    const { context } = exchange;
    const name = String(params['*']);
    const gates = await gatesOf(router, unsuspended(context.resolve(name).targets), context.prefer);
    const path = `/v1/models/${encodeURIComponent(name)}`;
    await relay(exchange, gates, { method: 'GET', path, headers: dialectHeaders(exchange) });
  };

  const version: Handler = async ({ state, reply, context }) => {
    const targets = unsuspended(routeTargets(state.table));
    const unknown = (await gatesOf(router, targets)).filter(({ server }) => !server.runtime && !server.breaker.reason);
    const learn = async (gate: ModelEndpoint) => {
      gate.server.runtime = await atGate(gate, context.signal, readVersion);
    };
    await Promise.allSettled(unknown.map(learn));
    reply.json({ version: router.lowestRuntime(targets) });
  };

  return {
    ollama: {
      'GET /': running,
      'GET /api/version': version,
      'GET /api/tags': ollama('/api/tags'),
      'GET /api/ps': ollama('/api/ps'),
    },
    openai: { 'GET /v1/models': openAiList, 'GET /v1/models/*': openAiEntry },
  };
}

/** The entries of the list `field` in every gate's answer. Throws if no gate gives one. */
export async function gather(
  exchange: Exchange,
  gates: ModelEndpoint[],
  path: string,
  field: string,
): Promise<Entry[]> {
  const { context } = exchange;
  const request = asCaller(context, { method: 'GET', path, headers: dialectHeaders(exchange) });
  let isOver = false;
  // A gate that was not waited for may still answer, when the request's memory has been given back.
  const charge = (bytes: number): void => {
    if (isOver) throw new ClientGone();
    context.memory.take(COPIES * bytes, 'answer');
  };
  const limits = context.options.forwarded?.query ? { charge, timeoutMs: SIGNED_TIMEOUT_MS } : { charge };
  const asking = gates.map((gate) => askGate(gate, request, limits));
  const all = await Promise.all(asking).finally(() => {
    isOver = true;
  });
  const lists = all.filter(isReply);
  if (lists.length === 0) throw mostTelling(all.filter((answer) => answer instanceof ProxyError));
  return lists.flatMap(({ body, endpoint }) => {
    const entries = parseObject(body.toString())?.[field];
    return (Array.isArray(entries) ? entries : []).filter(isObject).map((fields) => ({ fields, gate: endpoint }));
  });
}

/** A list's entries differ for Anthropic's clients. */
function dialectHeaders({ request }: Exchange): HttpRequest['headers'] {
  return request.headers['anthropic-version'] ? { 'anthropic-version': 'any' } : undefined;
}
