import { reportsDigests } from '../../../core/table/schema.ts';
import { ProxyError } from '../../errors.ts';
import type { Route } from '../../routing/route-table.ts';
import { RouteTarget } from '../../routing/route-target.ts';

/** The strict terms: no defaults, no queue, a count by bytes, and only Ollama on the model's very own digest. */
export function strictRouter(): (route: Route) => Route {
  const narrowed = new WeakMap<RouteTarget, RouteTarget>();

  /** With breakers of its own: a server on an `alsoAccept` digest is off this pin, yet fine for every other route. */
  function onlyOn(digest: string, target: RouteTarget): RouteTarget {
    const { spec, backend, upstreamKey, stats } = target;
    if (spec.digests?.length === 1) return target;
    const strict = narrowed.get(target) ?? new RouteTarget({ ...spec, digests: [digest] }, backend, upstreamKey, stats);
    strict.backend = backend;
    narrowed.set(target, strict);
    return strict;
  }

  return ({ model, targets, revision, window }) => {
    const { digest = '' } = model;
    const fit = targets.filter(
      ({ backend, spec }) => reportsDigests(backend.protocol) && spec.digests?.includes(digest),
    );
    if (fit.length === 0) {
      throw new ProxyError('backend_unavailable', `${model.model}: no backend is pinned to its spec.digest`);
    }
    return {
      revision,
      window,
      targets: fit.map((target) => onlyOn(digest, target)),
      model: {
        ...model,
        defaults: undefined,
        context: { ...model.context, admission: 'Conservative', overflowErrors: undefined },
        queue: { ...model.queue, size: 0 },
      },
    };
  };
}
