import type { Model } from '../core/table/table.ts';
import { type Conversation, rendezvous } from '../proxy/routing/affinity.ts';
import type { Endpoint } from '../proxy/routing/endpoint.ts';
import type { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import { pick } from '../proxy/routing/pick.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';

export interface Choice {
  /** The model and the endpoints that the request may still try, by the newest table. Throws if its pin has gone. */
  candidates(): { model: Model; endpoints: ModelEndpoint[] };
  /** The backend to put first. */
  prefer: string | undefined;
  conversation(): Conversation | undefined;
}

/** A gate limits its server itself. A slot held here while a request waits there would keep a better request out. */
function slotsOf({ server, target }: ModelEndpoint): number {
  return server.queues ? Number.POSITIVE_INFINITY : target.backend.concurrency;
}

export function isFull(endpoint: ModelEndpoint): boolean {
  return endpoint.server.inFlight >= slotsOf(endpoint);
}

/** For a question, which needs no slot: the endpoints that are up come first, and then by rank. */
export function bestFirst(endpoints: readonly ModelEndpoint[], prefer: string | undefined): ModelEndpoint[] {
  const now = performance.now();
  return endpoints.toSorted(
    (a, b) => Number(b.isUp(now)) - Number(a.isUp(now)) || a.target.rank(prefer) - b.target.rank(prefer),
  );
}

/** The endpoint that takes a request now, `full` if it has to wait, or undefined if it has none left to try. */
export function chooseEndpoint({ candidates, prefer, conversation }: Choice): ModelEndpoint | 'full' | undefined {
  const { model, endpoints } = candidates();
  const [first] = endpoints;
  if (!first) return undefined;
  if (endpoints.length === 1) return isFull(first) ? 'full' : first;
  const now = performance.now();
  const [weights, addresses] = [new Map<Endpoint, number>(), new Map<RouteTarget, number>()];
  for (const { server, target } of endpoints) {
    weights.set(server, (weights.get(server) ?? 0) + target.spec.weight);
    addresses.set(target, (addresses.get(target) ?? 0) + 1);
  }
  const all = endpoints.map((endpoint) => {
    const { target, server, load } = endpoint;
    // A canary and the pin's other model share a server's load by weight. Neither is skipped for being unloaded.
    const part = target.spec.weight / (weights.get(server) ?? 1);
    return {
      priority: target.rank(prefer),
      // A backend's weight is divided among its addresses, so that more replicas do not raise its share.
      weight: target.spec.weight / (addresses.get(target) ?? 1),
      up: endpoint.isUp(now),
      inFlight: server.inFlight * part,
      slots: slotsOf(endpoint) * part,
      cold: part === 1 && load.isAvoided(now),
      turn: endpoint,
    };
  });
  let chat: Conversation | undefined;
  const chosen = pick(all, model.spillover, () => {
    chat = conversation();
    const key = chat?.key;
    return key === undefined ? undefined : ({ turn, weight }) => rendezvous(key, turn.identity, weight);
  });
  if (!chosen) return 'full';
  // Only a chat's first turn counts toward loading a cold server, or a long chat would cause its own move.
  if (!chat?.begun) for (const other of all) if (other.cold && other !== chosen) other.turn.load.skipped(now);
  return chosen.turn;
}

/** Asks the endpoints that a request is free to choose between whether they have the model loaded, unless known. */
export function surveyLoad(
  endpoints: readonly ModelEndpoint[],
  prefer: string | undefined,
  isLoaded: (endpoint: ModelEndpoint) => Promise<boolean>,
): Promise<unknown> | undefined {
  if (endpoints.length < 2) return undefined;
  const now = performance.now();
  const up = endpoints.filter((endpoint) => endpoint.isUp(now));
  const best = Math.min(...up.map(({ target }) => target.rank(prefer)));
  const equals = up.filter(({ target }) => target.rank(prefer) === best);
  if (equals.length < 2) return undefined;
  const surveys = equals.map((endpoint) => endpoint.load.survey(() => isLoaded(endpoint)));
  return surveys.some(Boolean) ? Promise.all(surveys) : undefined;
}
