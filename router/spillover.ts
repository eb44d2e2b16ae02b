// A gate has its own queue, so a request finds it full only by asking. It then tries the others before it waits.
import type { Attempts } from '../proxy/pipeline/attempts.ts';
import type { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';

/** The endpoints that the request has left. Full gates are among them only if nothing else is. */
export function notFull(attempts: Attempts): ModelEndpoint[] {
  const spare = attempts.full.length > 0 ? besides(attempts.full, attempts) : [];
  return spare.length > 0 ? spare : attempts.endpoints();
}

/** Whether to wait at this gate if it is full. */
export function waitsAt(endpoint: ModelEndpoint, attempts: Attempts): boolean {
  return attempts.full.length > 0 ? attempts.full.includes(endpoint) : besides([endpoint], attempts).length === 0;
}

function besides(full: readonly ModelEndpoint[], attempts: Attempts): ModelEndpoint[] {
  const now = performance.now();
  const priority = Math.min(...full.map(({ target }) => target.spec.priority));
  const spills = attempts.route.model.spillover === 'WhenBusy';
  return attempts
    .endpoints()
    .filter((each) => !full.includes(each) && each.isUp(now) && (spills || each.target.spec.priority <= priority));
}
