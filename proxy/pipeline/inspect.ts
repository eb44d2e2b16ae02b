// What can be said of a request, or of its model, without sending a prompt.
import { UpstreamError } from '../../core/upstream/error.ts';
import { ProxyError } from '../errors.ts';
import type { Inference } from '../inference.ts';
import type { RouteTarget } from '../routing/route-target.ts';
import { admitUnasked } from './admit.ts';
import { Attempts } from './attempts.ts';
import type { RequestContext } from './context.ts';
import type { Inspection } from './lease.ts';

/** Runs `work` on the first server that is on its pin now. */
export async function inspect<T>(context: RequestContext, work: (found: Inspection) => Promise<T> | T): Promise<T> {
  const attempts = new Attempts(context);
  try {
    for (;;) {
      const found = await context.state.backends.inspect(context, attempts);
      try {
        const result = await work(found);
        context.head = found.head;
        found.release();
        return result;
      } catch (error) {
        found.release(error);
        if (!(error instanceof UpstreamError)) throw error;
      }
    }
  } catch (error) {
    throw error instanceof ProxyError ? attempts.explain(error) : error;
  }
}

/** Where a request would go if every backend were well, found without asking any. Throws what `infer` would. */
export function rehearse(context: RequestContext, request: Inference): RouteTarget {
  const { route, prefer } = context;
  const attempts = new Attempts(context, request);
  try {
    admitUnasked(request, route.model, true);
    const [first] = attempts.targets().toSorted((a, b) => a.rank(prefer) - b.rank(prefer));
    if (!first) throw attempts.exhausted();
    return first;
  } catch (error) {
    throw error instanceof ProxyError ? attempts.explain(error) : error;
  }
}
