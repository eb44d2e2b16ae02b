// llama-server's own routes, as far as a gate has them.

import type { ConnectionPool } from '../../core/upstream/connection-pool.ts';
import { recover, UpstreamError } from '../../core/upstream/error.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { shared } from '../../core/util/shared.ts';
import { quoted } from '../../core/util/text.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Handler, HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import { health } from '../../proxy/services/health.ts';
import type { Host } from './host.ts';
import type { LlamaTransport } from './transport.ts';

const CHANGES = ['/lora-adapters', '/slots/*', '/props', '/models', '/models/load', '/models/unload'];
const MAX_PAGE_BYTES = 4 * 1024 * 1024;

const closed: Handler = () => {
  throw new ProxyError('forbidden', 'this route would change the answers of other callers: change the pin instead');
};

export function ownRoutes(client: ConnectionPool<LlamaTransport>, host: Host): HttpApi['routes'] {
  const ask = (path: string) =>
    client.use((connection) => readReply(connection, { method: 'GET', path }, { maxBytes: MAX_PAGE_BYTES }));
  // Anyone may call these, so callers share one question.
  const [askHealth, askMetrics] = [shared(() => ask('/health')), shared(() => ask('/metrics'))];

  function relay({ reply, context }: Exchange, { status, body, headers }: Awaited<ReturnType<typeof ask>>): void {
    if (body.length > 4096) context.memory.take(body.length, 'answer');
    reply.send(String(headers['content-type'] ?? 'text/plain'), body.toString(), status);
  }

  const probe: Handler = async (exchange, params, query) => {
    if (query.model !== undefined) return health.routes['GET /health']?.(exchange, params, query);
    const answer = await askHealth().catch(recover(['unreachable'], (error) => error));
    if (answer instanceof UpstreamError)
      throw new ProxyError('backend_unavailable', `llama-server is down: ${answer.message}`);
    relay(exchange, answer);
  };

  const metrics: Handler = async (exchange, _params, { model }) => {
    if (model === undefined) return relay(exchange, await askMetrics());
    const [instance] = exchange.context.resolve(String(model)).targets.flatMap(({ spec }) => host.running(spec) ?? []);
    if (!instance) throw new ProxyError('not_found', `model ${quoted(String(model))} is not loaded`);
    relay(exchange, await ask(instance.address.path('/metrics')));
  };

  return {
    'GET /health': probe,
    'GET /v1/health': probe,
    'GET /metrics': metrics,
    'DELETE /models': closed,
    ...Object.fromEntries(CHANGES.map((path) => [`POST ${path}`, closed])),
  };
}
