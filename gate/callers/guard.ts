// Who asks. Nobody is trusted for coming from loopback: a mesh or a proxy in the pod arrives that way.

import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import {
  DEFAULT_CALLER_PRIORITY,
  GATE_HEADER,
  GATE_PROTOCOL,
  GATE_RELEASE_HEADER,
  type GatePolicy,
} from '../../core/table/gate.ts';
import { ACCEPT_HEADER, readTerms, TERMS_HEADER } from '../../core/upstream/gate-terms.ts';
import { messageOf } from '../../core/util/errors.ts';
import manifest from '../../package.json' with { type: 'json' };
import { invalid, ProxyError } from '../../proxy/errors.ts';
import { offeredTokens } from '../../proxy/listeners/http/access.ts';
import type { Guard } from '../../proxy/listeners/http/app.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { Caller } from '../../proxy/routing/queue.ts';
import type { Keys } from './keys.ts';
import { TokenVerifier } from './tokens.ts';

/** What the kubelet, the operator and a sidecar's first question ask, none of which has a credential. */
export const OPEN_ROUTES: ReadonlySet<string> = new Set([
  'GET /',
  'GET /api/version',
  'GET /api/tags',
  `GET ${DELIVERY_PATH}`,
]);

const JWT = /^eyJ[\w-]+\.[\w-]+\.[\w-]*$/;

export function createGuard(keys: Keys): Guard {
  const verifiers = new WeakMap<GatePolicy, TokenVerifier>();

  function verifierOf(policy: GatePolicy): TokenVerifier | undefined {
    const { issuer, jwks } = policy;
    if (issuer && jwks && !verifiers.has(policy)) verifiers.set(policy, new TokenVerifier(issuer, jwks));
    return verifiers.get(policy);
  }

  function admit({ request, context, state }: Exchange, route: string): Promise<void> | undefined {
    const { options } = context;
    const address = request.socket.remoteAddress?.replace(/^::ffff:/, '');
    context.caller = { name: `anonymous/${address}`, label: 'anonymous', priority: DEFAULT_CALLER_PRIORITY };
    const open = OPEN_ROUTES.has(route);
    if (open && state.revision === undefined) return undefined;
    const policy = state.table.gate;
    if (!policy) throw new ProxyError('no_table', "the routing table is a sidecar's, and not a gate's");

    options.accepted = request.headers[ACCEPT_HEADER]?.toString().split(',');
    const terms = request.headers[TERMS_HEADER];
    if (terms !== undefined) {
      options.terms = readTerms(terms);
      if (!options.terms) throw invalid('Modelpin-Pin: this gate cannot read it');
      options.noWait = !options.terms.wait;
    }

    const accept = (kind: 'key' | 'namespace', name: string): undefined => {
      context.caller = callerOf(policy, kind, name);
    };
    const refuse = (why: string): undefined => {
      if (policy.callers === 'Authenticated' && !open) throw new ProxyError('unauthorized', why);
    };
    const offers = offeredTokens(request.headers);
    const holder = offers.map(keys).find(Boolean);
    if (holder) return accept('key', holder);
    const token = offers.find((offer) => JWT.test(offer));
    if (!token) return refuse(offers.length > 0 ? 'the key is wrong' : NEEDS_KEY);
    const verifier = verifierOf(policy);
    if (!verifier) return refuse("the token cannot be verified: this gate's table has no keys of a cluster");
    const known = verifier.recall(token);
    if (known) return accept('namespace', known);
    return verifier.verify(token).then(
      (namespace) => accept('namespace', namespace),
      (error: unknown) => refuse(`the service-account token is refused: ${messageOf(error)}`),
    );
  }

  return { headers: { [GATE_HEADER]: GATE_PROTOCOL, [GATE_RELEASE_HEADER]: manifest.version }, admit };
}

const NEEDS_KEY =
  'a key is needed, as Authorization: Bearer or x-api-key; in a pod, a sidecar of release 0.2 or later sends its own token';

function callerOf({ priorities }: GatePolicy, kind: 'key' | 'namespace', name: string): Caller {
  const rule = priorities.find((each) => (kind === 'key' ? each.keys : each.namespaces).includes(name));
  const label = `${kind}/${name}`;
  const priority = rule?.priority ?? DEFAULT_CALLER_PRIORITY;
  return { name: label, label, priority, namespace: kind === 'namespace' ? name : undefined };
}
