// Who asks. Nobody is trusted for coming from loopback: a mesh or a proxy in the pod arrives that way.
import type { IncomingHttpHeaders } from 'node:http';
import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { DEFAULT_CALLER_PRIORITY, type GatePolicy, NO_TABLE_HEADER } from '../../core/table/gate.ts';
import { ACCEPT_HEADER, NAMES_HEADER, readTerms, TERMS_HEADER } from '../../core/upstream/gate-terms.ts';
import { messageOf } from '../../core/util/errors.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';
import { offeredTokens } from '../../proxy/listeners/http/access.ts';
import type { Middleware } from '../../proxy/listeners/http/api.ts';
import type { Asked } from '../resolve.ts';
import { callerOf, GateCaller } from './caller.ts';
import { anonymousAt } from './connections.ts';
import type { Keys } from './keys.ts';
import { type TokenHolder, TokenVerifier } from './tokens.ts';
import { OPERATOR, type Usage } from './usage.ts';

const JWT = /^eyJ[\w-]+\.[\w-]+\.[\w-]*$/;
const NEEDS_KEY =
  'a key is needed, as Authorization: Bearer or x-api-key; in a pod, a sidecar sends its own token to a backend that has a gate field';

/** Whose credential it is, or why it is nobody's. */
type Login = { kind: 'key'; name: string } | TokenHolder | { problem: string };

export function identify(keys: Keys, usage: Usage): Middleware {
  const verifiers = new WeakMap<GatePolicy, TokenVerifier>();

  function logIn(headers: IncomingHttpHeaders, policy: GatePolicy): Login | Promise<Login> {
    const offers = offeredTokens(headers);
    const holder = offers.map(keys).find(Boolean);
    if (holder) return { kind: 'key', name: holder };
    const token = offers.find((offer) => JWT.test(offer));
    if (!token) return { problem: offers.length > 0 ? 'the key is wrong' : NEEDS_KEY };
    const { issuer, jwks, operator } = policy;
    if (!issuer || !jwks)
      return { problem: "the token cannot be verified: this gate's table has no keys of a cluster" };
    const verifier = verifiers.get(policy) ?? new TokenVerifier(issuer, jwks, operator);
    verifiers.set(policy, verifier);
    const refused = (error: unknown) => ({ problem: `the service-account token is refused: ${messageOf(error)}` });
    return verifier.recall(token) ?? verifier.verify(token).catch(refused);
  }

  return (next, route) => async (exchange, params, query) => {
    const { request, context, state } = exchange;
    const asked = askedBy(request.headers);
    const anonymous = { ...anonymousAt(request.socket), priority: DEFAULT_CALLER_PRIORITY };
    context.caller = new GateCaller(anonymous, asked, usage);
    const open = usage.isProbe(route);
    if (open && !state.loaded) {
      exchange.reply.headers[NO_TABLE_HEADER] = 'true';
      return next(exchange, params, query);
    }
    const policy = state.table.spec.gate;
    if (!policy) throw new ProxyError('no_table', "the routing table is a sidecar's, and not a gate's");
    if (request.headers[TERMS_HEADER] !== undefined && !asked.terms)
      throw invalid('Modelpin-Pin: this gate cannot read it');

    const login = await logIn(request.headers, policy);
    if ('kind' in login) context.caller = new GateCaller(identityOf(login, policy), asked, usage);
    const caller = callerOf(context);
    if (caller.label === OPERATOR && !open && route !== 'POST /api/show')
      throw new ProxyError('forbidden', "the operator's token is only for lists, cards and the delivery report");
    const key = 'kind' in login && login.kind === 'key' ? offeredTokens(request.headers).find(keys) : undefined;
    caller.checkLogin = () => {
      if (state.table.spec.gate?.callers !== 'Authenticated') return;
      if ('problem' in login) throw new ProxyError('unauthorized', login.problem);
      if (key && keys(key) !== login.name) throw new ProxyError('unauthorized', 'the key has been removed');
    };
    // A probe shows no credential. It learns that the server is up, and the name of no model.
    const isProbe = open && route !== `GET ${DELIVERY_PATH}` && offeredTokens(request.headers).length === 0;
    if (!isProbe) caller.checkLogin();
    else if (policy.callers === 'Authenticated') exchange.reply.headers['WWW-Authenticate'] = 'Bearer';
    return next(exchange, params, query);
  };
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
