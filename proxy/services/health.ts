import { invalid, ProxyError } from '../errors.ts';
import type { HttpApi, Params } from '../listeners/http/api.ts';
import type { Exchange } from '../listeners/http/exchange.ts';
import { inspect } from '../pipeline/inspect.ts';
import { checkPlacement } from '../pipeline/placement/health.ts';
import { servingFacts } from '../pipeline/provenance.ts';
import type { Route } from '../routing/route-table.ts';

export const health: HttpApi = {
  routes: {
    'GET /health': (exchange, _params, query) => {
      exchange.context.resolve(modelIn(query));
      return reportHealth(exchange);
    },
  },
  error: ({ message }) => ({ error: message }),
};

/** Checks the pin now. To a monitor the answer is up or down, so every failure of a backend is a 503. */
export async function reportHealth({ context, reply }: Exchange): Promise<void> {
  // Also on a failure, so that a caller can go on to ask each by name.
  reply.headers['Modelpin-Backends'] = backendsOf(context.route);
  try {
    const facts = await inspect(context, async ({ head, connection }) => {
      await checkPlacement(connection, context.state.launches);
      return servingFacts(head);
    });
    reply.json({ status: 'ok', ...facts });
  } catch (error) {
    const backendErred = error instanceof ProxyError && error.code === 'backend_error';
    throw backendErred ? new ProxyError('backend_unavailable', error.message, error.failures) : error;
  }
}

export function modelIn({ model }: Params): string | undefined {
  if (Array.isArray(model)) throw invalid('model: give it once');
  return model || undefined;
}

export function backendsOf({ targets }: Route): string {
  return [...new Set(targets.map(({ backend }) => backend.name))].join(', ');
}
