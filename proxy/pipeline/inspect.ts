// What can be said of a request, or of its model, without sending a prompt.
import { isUpstreamError, UpstreamError } from '../../core/upstream/error.ts';
import { ProxyError } from '../errors.ts';
import type { Inference } from '../inference.ts';
import { type RouteTarget, refresh } from '../routing/route-target.ts';
import type { Head } from '../telemetry/record.ts';
import { admitUnasked } from './admit.ts';
import { Attempt } from './attempt.ts';
import { RetryState } from './attempts.ts';
import type { RequestContext } from './context.ts';

/**
 * Runs `work` on the first backend that is on its pin now. It takes no slot and waits in no queue: a health check must
 * not fail because the model is in use.
 */
export async function inspect<T>(
  context: RequestContext,
  work: (head: Head, attempt: Attempt) => Promise<T> | T,
): Promise<T> {
  const { route, prefer, signal } = context;
  const retry = new RetryState(route);
  await refresh(retry.targets());
  const now = performance.now();
  const endpoints = retry
    .endpoints()
    .sort((a, b) => Number(b.isUp(now)) - Number(a.isUp(now)) || a.target.rank(prefer) - b.target.rank(prefer));

  for (const endpoint of endpoints) {
    try {
      return await Attempt.run(
        endpoint,
        signal,
        async (attempt) => {
          const head = {
            route,
            target: endpoint.target,
            server: endpoint.server,
            backend: attempt.backend,
            check: attempt.check,
          };
          const result = await work(head, attempt);
          context.head = head;
          return result;
        },
        context.options.accepted,
      );
    } catch (error) {
      if (!(error instanceof UpstreamError)) throw error;
      retry.record(endpoint, error);
      // An error about a model's card says nothing of how it answers prompts.
      if (!isUpstreamError(error, 'unreachable', 'drift')) continue;
      endpoint.target.stats.failures.add(error.kind);
      endpoint.failed(error, now);
    }
  }
  throw retry.explain(retry.exhausted());
}

/** Where a request would go if every backend were well, found without asking any. Throws what `infer` would. */
export function rehearse({ route, prefer }: RequestContext, request: Inference): RouteTarget {
  const retry = new RetryState(route, request);
  try {
    admitUnasked(request, route.model, true);
    const [first] = retry.targets().toSorted((a, b) => a.rank(prefer) - b.rank(prefer));
    if (!first) throw retry.exhausted();
    return first;
  } catch (error) {
    throw error instanceof ProxyError ? retry.explain(error) : error;
  }
}
