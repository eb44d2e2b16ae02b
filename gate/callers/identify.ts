// Who asks. Nobody is trusted for coming from loopback: a mesh or a proxy in the pod arrives that way.

import type { IncomingHttpHeaders } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { DEFAULT_CALLER_PRIORITY, type GatePolicy, NO_TABLE_HEADER } from '../../core/table/gate.ts';
import { ipMatcher } from '../../core/upstream/address-guard.ts';
import { ACCEPT_HEADER, NAMES_HEADER, readTerms, TERMS_HEADER } from '../../core/upstream/gate-terms.ts';
import { CALLER_HEADER, isLoginCheck } from '../../core/upstream/login-check.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';
import { mayBeProbe } from '../../proxy/listeners/http/access.ts';
import type { Middleware } from '../../proxy/listeners/http/api.ts';
import { anonymousAt } from '../../proxy/listeners/http/connections.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { Asked } from '../resolve.ts';
import { clientAddress } from './address.ts';
import { callerOf, GateCaller } from './caller.ts';
import type { Keys } from './keys.ts';
import { type Login, logins } from './login.ts';
import { type SignedCall, UsedSignatures } from './signatures.ts';
import { OPERATOR, type Usage } from './usage.ts';

export function identify(keys: Keys, usage: Usage): Middleware {
  const proxies = new WeakMap<string[], (ip: string) => boolean>();
  const used = new UsedSignatures();
  const logIn = logins(keys, used);

  function addressOf({ request: { socket, headers }, state }: Exchange): string | undefined {
    const ranges = state.loaded ? state.table.spec.gate?.trustedProxies : undefined;
    if (!ranges || !socket.remoteAddress) return socket.remoteAddress;
    const isTrusted = proxies.get(ranges) ?? ipMatcher(ranges);
    proxies.set(ranges, isTrusted);
    return clientAddress(socket.remoteAddress, String(headers['x-forwarded-for'] ?? ''), isTrusted);
  }

  /** Uses up the signature before its first wait, so that of two equal calls only one runs. */
  async function runSigned(call: SignedCall, exchange: Exchange, run: () => Promise<void> | void): Promise<void> {
    const { request, reply, context } = exchange;
    if (!call.heartbeat && isLoginCheck(request.headers)) return run();
    const { startMs, endMs } = call.heartbeat ? { startMs: used.heartbeatHoldMs(call), endMs: 0 } : used.use(call);
    if (endMs > 0) reply.endsAfter = sleep(endMs);
    try {
      if (startMs > 0) await sleep(startMs);
      context.signal.throwIfAborted();
      await run();
    } catch (error) {
      reply.endsAfter = undefined;
      // A proxy that has somewhere else to try may come back to wait.
      if (error instanceof ProxyError && error.code === 'busy' && callerOf(context).asked.terms?.wait === false)
        used.giveBack(call);
      throw error;
    }
  }

  return (next, route) => async (exchange, params, query) => {
    const { request, context, state } = exchange;
    const { headers } = request;
    const asked = askedBy(headers);
    const anonymous = { ...anonymousAt(addressOf(exchange)), priority: DEFAULT_CALLER_PRIORITY };
    context.caller = new GateCaller(anonymous, asked, usage);
    const [open, onlyChecks] = [usage.isProbe(route), isLoginCheck(headers)];
    if (open && !state.loaded && !onlyChecks) {
      exchange.reply.headers[NO_TABLE_HEADER] = 'true';
      return next(exchange, params, query);
    }
    const policy = state.table.spec.gate;
    if (!policy) throw new ProxyError('no_table', "the routing table is a sidecar's, and not a gate's");
    if (headers[TERMS_HEADER] !== undefined && !asked.terms) throw invalid('Modelpin-Pin: this gate cannot read it');

    const found = logIn(request, query, policy);
    // Nothing may run between the look at a signature and its use.
    const login = found instanceof Promise ? await found : found;
    if ('kind' in login) context.caller = new GateCaller(identityOf(login, policy), asked, usage);
    const caller = callerOf(context);
    // A front proxy asks every gate, also those at which the caller has no key and makes no request.
    caller.counted = !onlyChecks;
    if (caller.label === OPERATOR && !open && route !== 'POST /api/show')
      throw new ProxyError('forbidden', "the operator's token is only for lists, cards and the delivery report");
    caller.checkLogin = () => {
      if (state.table.spec.gate?.callers !== 'Authenticated') return;
      if ('problem' in login) throw new ProxyError('unauthorized', login.problem);
      if (login.kind === 'key' && !login.isValid()) throw new ProxyError('unauthorized', 'the key has been removed');
    };
    if (!open || onlyChecks || route === `GET ${DELIVERY_PATH}` || !mayBeProbe(route, headers)) caller.checkLogin();
    else if (policy.callers === 'Authenticated') exchange.reply.headers['WWW-Authenticate'] = 'Bearer';
    const run = () => (onlyChecks ? passCheck(exchange) : next(exchange, params, query));
    return 'signed' in login && login.signed ? runSigned(login.signed, exchange, run) : run();
  };
}

function passCheck({ context, reply }: Exchange): void {
  reply.headers[CALLER_HEADER] = callerOf(context).name;
  reply.send('text/plain', '', 204);
}

function identityOf({ kind, name }: Extract<Login, { kind: string }>, { priorities }: GatePolicy) {
  const rule = priorities.find((each) => (kind === 'key' ? each.keys : each.namespaces).includes(name));
  const [label, priority] = [
    kind === 'operator' ? OPERATOR : `${kind}/${name}`,
    rule?.priority ?? DEFAULT_CALLER_PRIORITY,
  ];
  return {
    name: label,
    label,
    priority,
    preemptible: rule?.preemptible,
    namespace: kind === 'namespace' ? name : undefined,
  };
}

function askedBy(headers: IncomingHttpHeaders): Asked {
  const terms = headers[TERMS_HEADER] === undefined ? undefined : readTerms(headers[TERMS_HEADER]);
  const accepted = terms ? terms.digests : headers[ACCEPT_HEADER]?.toString().split(',');
  return { terms, accepted, serverNames: Boolean(terms ?? accepted) || headers[NAMES_HEADER] === 'server' };
}
