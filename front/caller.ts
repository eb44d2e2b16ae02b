import type { IncomingMessage } from 'node:http';
import type { ProxyError } from '../proxy/errors.ts';
import { mayBeProbe } from '../proxy/listeners/http/access.ts';
import type { Middleware } from '../proxy/listeners/http/api.ts';
import type { Connections } from '../proxy/listeners/http/connections.ts';
import type { Exchange } from '../proxy/listeners/http/exchange.ts';
import { isHeartbeat, isOllamaCommand } from '../proxy/listeners/http/ollama-command.ts';
import type { Caller, Forwarded } from '../proxy/pipeline/context.ts';
import type { Route, RouteTable } from '../proxy/routing/route-table.ts';
import { forwardedOf } from './forwarded.ts';
import type { Logins, Verdict } from './logins.ts';

/** Which models a caller may use is for the gates to say, so no error here lists any. */
const WHERE_TO_LOOK = '/v1/models and /api/tags list those that you may use';
/** What a load balancer's probe may ask with no credential, as it may of a gate. */
const PROBE_ROUTES: ReadonlySet<string> = new Set(['GET /', 'GET /api/version', 'GET /api/tags']);

/** A caller that some gate admits. */
class FrontCaller implements Caller {
  readonly name: string;
  readonly anonymous: boolean;
  readonly label: string;

  constructor(name: string) {
    this.name = name;
    this.anonymous = name.startsWith('anonymous/');
    this.label = this.anonymous ? 'anonymous' : name;
  }

  resolve(table: RouteTable, name: string | undefined): Route {
    return table.resolve(name, this.describeNames);
  }

  describeNames(): string {
    return WHERE_TO_LOOK;
  }

  /** The gates count use. */
  spent(): void {}

  ended(): void {}
}

/** Lets a request through only if a gate admits its sender. A stranger's probe goes on with no caller. */
export function admitCallers(logins: Logins, connections: Connections): Middleware {
  function admit(exchange: Exchange, route: string, forwarded: Forwarded, verdict: Verdict): void {
    const { request, reply, context } = exchange;
    if (typeof verdict === 'string') {
      const caller = new FrontCaller(verdict);
      context.caller = caller;
      context.options.forwarded = forwarded;
      void reply.closed().then(connections.use(request.socket, caller));
    } else if (!passesAsProbe(route, request, verdict)) throw verdict;
    else if (verdict.code === 'unauthorized') reply.headers['WWW-Authenticate'] = 'Bearer';
  }

  return (next, route) => (exchange, params, query) => {
    const forwarded = forwardedOf(exchange.request);
    const proceed = (verdict: Verdict) => {
      admit(exchange, route, forwarded, verdict);
      return next(exchange, params, query);
    };
    // Nearly every verdict is remembered, and needs no promise.
    const verdict = logins.check(exchange, forwarded);
    return verdict instanceof Promise ? verdict.then(proceed) : proceed(verdict);
  };
}

function passesAsProbe(route: string, request: IncomingMessage, refusal: ProxyError): boolean {
  // A refusal of this call has no body for Ollama's command to print. Its next call gets the message.
  if (isHeartbeat(request) && isOllamaCommand(request.headers)) return true;
  if (!PROBE_ROUTES.has(route) || !mayBeProbe(route, request.headers)) return false;
  // With no gate to ask, only `GET /` has a true answer.
  return refusal.code === 'unauthorized' || route === 'GET /';
}
