// A batch runs at one gate, which knows whose it is. So any replica can be asked for it, and none has to last.

import { quoted } from '../../core/util/text.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';
import type { Handler, HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { Route } from '../../proxy/routing/route-table.ts';
import { BATCH_PATH, wantsAsync } from '../../proxy/services/batch/index.ts';
import { decodeBatch } from '../../proxy/services/batch/request.ts';
import { chooseEndpoint } from '../../router/load-balancer.ts';
import type { Router } from '../../router/router.ts';
import { gatesOf, routeTargets, unsuspended } from '../gates.ts';
import { gather } from './lists.ts';
import { nameOf } from './pins.ts';
import { relay } from './relay.ts';

const BATCH_ID = /^[\w-]{1,64}$/;

export function batchRoutes(router: Router): HttpApi['routes'] {
  async function submit(exchange: Exchange): Promise<void> {
    const { context, request, state } = exchange;
    const json = await exchange.json();
    const { items, dryRun } = decodeBatch(json, state.limits.batchItems);
    const byName = new Map([...new Set(items.map(({ model }) => model))].map((name) => [name, context.resolve(name)]));
    const routes = [...new Map([...byName.values()].map((route) => [route.model, route])).values()];
    const byDefault = byName.get(undefined);
    const body = JSON.stringify({ ...json, model: byDefault ? nameOf(byDefault) : json.model });
    const headers = wantsAsync(request.headers) ? { prefer: 'respond-async' } : undefined;
    // A gate would take a batch whose every item it then fails. `not_found` means that its owner has cancelled it.
    const options = { needs: dryRun ? [] : routes, final: 'not_found' } as const;
    const gates = await gatesWithAll(routes, context.prefer);
    await relay(exchange, gates, { method: 'POST', path: BATCH_PATH, body, headers }, options);
  }

  /** The gate that would get a prompt for the first model goes first, so that batches keep to the weights. */
  async function gatesWithAll([first, ...others]: Route[], prefer: string | undefined) {
    const shared = first?.targets.filter(({ upstreamKey }) =>
      others.every((route) => route.targets.some((target) => target.upstreamKey === upstreamKey)),
    );
    if (!first || !shared?.length)
      throw invalid("a batch runs at one gate, and none has all of its items' models: send a batch for each model");
    const targets = unsuspended(shared);
    const gates = await gatesOf(router, targets, prefer);
    const candidates = () => ({ model: first.model, endpoints: router.modelEndpoints(targets) });
    const chosen = chooseEndpoint({ candidates, prefer, conversation: () => undefined });
    const server = chosen === 'full' ? undefined : chosen?.server;
    return gates.toSorted((a, b) => Number(b.server === server) - Number(a.server === server));
  }

  /** A gate that has been suspended keeps its batches. */
  const everyGate = ({ state }: Exchange) => gatesOf(router, routeTargets(state.table));

  const byId =
    (method: 'GET' | 'DELETE'): Handler =>
    async (exchange, { id }) => {
      if (!BATCH_ID.test(String(id))) throw new ProxyError('not_found', `no batch ${quoted(String(id))}`);
      await relay(exchange, await everyGate(exchange), { method, path: `${BATCH_PATH}/${id}` }, { searches: true });
    };

  return {
    [`POST ${BATCH_PATH}`]: submit,
    [`GET ${BATCH_PATH}`]: async (exchange) => {
      const batches = await gather(exchange, await everyGate(exchange), BATCH_PATH, 'batches');
      exchange.sendWithinBudget({ batches: batches.map(({ fields }) => fields) });
    },
    [`GET ${BATCH_PATH}/:id`]: byId('GET'),
    [`DELETE ${BATCH_PATH}/:id`]: byId('DELETE'),
  };
}
