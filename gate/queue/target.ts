import type { Attempts } from '../../proxy/pipeline/attempts.ts';
import type { RequestContext } from '../../proxy/pipeline/context.ts';
import { rendezvous } from '../../proxy/routing/affinity.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import { pick } from '../../proxy/routing/pick.ts';

/**
 * Which of its pin's models on the server a request goes to, by the newest table. A pin has several with a canary.
 * They share the server's slots, so load plays no part. A request that waits keeps its `current` one if it can.
 */
export function chooseTarget(
  { state, prefer }: RequestContext,
  attempts: Attempts,
  current?: ModelEndpoint,
): ModelEndpoint | undefined {
  if (!attempts.follow() && current) return current;
  const endpoints = attempts.endpoints();
  if (current && endpoints.includes(current)) return current;
  if (endpoints.length < 2 || !attempts.request) return endpoints[0];
  const now = performance.now();
  const candidates = endpoints.map((endpoint) => ({
    priority: endpoint.target.rank(prefer),
    weight: endpoint.target.spec.weight,
    up: endpoint.isUp(now),
    inFlight: 0,
    slots: 1,
    cold: false,
    turn: endpoint,
  }));
  const key = state.conversations.of(attempts.request)?.key;
  return pick(candidates, 'WhenBusy', () =>
    key === undefined ? undefined : ({ turn, weight }) => rendezvous(key, turn.identity, weight),
  )?.turn;
}
