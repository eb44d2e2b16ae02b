import type { RunnerUse } from '../../core/upstream/launch.ts';
import { surveyLoad } from '../../sidecar/routing/load-balancer.ts';
import type { Inference } from '../inference.ts';
import type { Slot, SlotRequest } from '../routing/queue.ts';
import { refresh } from '../routing/route-target.ts';
import type { RetryState } from './attempts.ts';
import type { RequestContext } from './context.ts';

/** Takes a slot on the best endpoint that the request has left, or waits for one. Throws if none is left. */
export async function acquire(
  context: RequestContext,
  retry: RetryState,
  request: Inference,
  runner?: RunnerUse,
): Promise<Slot> {
  const { state, prefer, signal } = context;
  const wanted: SlotRequest = {
    candidates() {
      // A new table may name a backend whose addresses nobody has looked up yet.
      if (retry.follow(context.route)) void refresh(retry.targets());
      return { model: retry.route.model, endpoints: retry.endpoints() };
    },
    conversation: () => state.conversations.of(request),
    prefer,
    retrying: retry.begun,
    background: context.options.background ?? false,
    caller: context.options.caller,
    noWait: context.options.noWait,
    runner,
    signal,
  };
  // Before giving up, DNS is asked again: every address known may have been replaced.
  for (let urgent = false; ; urgent = true) {
    retry.follow(context.route);
    const { route } = retry;
    await refresh(retry.targets(), urgent);
    const endpoints = retry.endpoints();
    if (endpoints.length > 0) state.quarantine.check(route.model.resource, request);
    await surveyLoad(endpoints, prefer);
    const queuedAt = performance.now();
    const waiting = state.queue.acquire(wanted);
    context.trace?.queued(waiting);
    let slot: Slot | undefined;
    try {
      slot = await waiting;
    } finally {
      context.queueMs += performance.now() - queuedAt;
    }
    context.pin = retry.route.model.resource;
    if (slot) return slot;
    if (urgent && retry.route === route) throw retry.exhausted();
  }
}
