// A front proxy has no keys, so it asks the gates about a credential before it reads a body or names a model.
// That only keeps strangers out. The gate that gets a request decides again.

import { hash } from 'node:crypto';
import { LruMap } from 'toad-cache';
import { CALLER_HEADER, LOGIN_CHECK_HEADER, SIGNATURE_USED } from '../core/upstream/login-check.ts';
import type { HttpRequest } from '../core/upstream/short-reply.ts';
import { Turns } from '../core/util/turns.ts';
import { ProxyError } from '../proxy/errors.ts';
import type { Exchange } from '../proxy/listeners/http/exchange.ts';
import type { Forwarded, ProxyState } from '../proxy/pipeline/context.ts';
import type { Router } from '../router/router.ts';
import type { GateReply } from './gates.ts';
import { askGate, gatesOf, isReply, routeTargets } from './gates.ts';
import { mostTelling } from './refusals.ts';

const ADMITTED_MS = 5000;
const REFUSED_MS = 1000;
const REMEMBERED = 4096;
const CHECKS_AT_ONCE = 8;
/** A check that waits for a slow gate gives up its turn. */
const CHECK_HOLD_MS = 50;
const NO_MODELS = 'this front proxy serves no model: its table has no pin on a backend with a gate field';
/** A gate of release 0.2 ignores the header, and refuses this route to a stranger too. */
const CHECKED = { method: 'GET', path: '/api/ps' } as const;

/** The caller's name at a gate that admits it, or else the error that the caller gets. */
export type Verdict = string | ProxyError;

type Answer = GateReply | ProxyError;
type Verdicts = LruMap<{ verdict: Verdict; staleAt: number }>;

export class Logins {
  readonly #router: Router;
  readonly #turns = new Turns(CHECKS_AT_ONCE, CHECK_HOLD_MS);
  /** By a hash of the credential. The two are apart, so that a flood of wrong keys pushes out no caller. */
  readonly #admitted: Verdicts = new LruMap(REMEMBERED);
  readonly #refused: Verdicts = new LruMap(REMEMBERED);
  /** How many checks are open for each address, and for each client that an address speaks for. */
  readonly #open = new Map<string, number>();

  constructor(router: Router) {
    this.#router = router;
  }

  check(exchange: Exchange, { headers, query }: Forwarded): Verdict | Promise<Verdict> {
    const { request, state } = exchange;
    if (state.table.routes.length === 0) return new ProxyError('backend_unavailable', NO_MODELS);
    if (query) {
      // A signature holds for one request line, so its verdict serves no other request. Every gate is waited for,
      // since the one that has seen this signer last may delay its answer until the next signature will differ.
      const line = { method: request.method as HttpRequest['method'], path: request.url ?? '/', headers };
      return this.#inTurn(exchange, false, async () => verdictOf(await Promise.all(await this.#ask(state, line))));
    }
    const key = hash('sha256', JSON.stringify(headers), 'base64');
    const decide = async () => this.#recall(key) ?? this.#decide(key, await this.#ask(state, { ...CHECKED, headers }));
    return this.#recall(key) ?? this.#inTurn(exchange, this.#admitted.get(key) !== undefined, decide);
  }

  #recall(key: string): Verdict | undefined {
    const known = this.#admitted.get(key) ?? this.#refused.get(key);
    return known && performance.now() < known.staleAt ? known.verdict : undefined;
  }

  /** Callers that were admitted before go first, then the clients with the fewest checks, and then the addresses. */
  async #inTurn({ request, context }: Exchange, isKnown: boolean, check: () => Promise<Verdict>): Promise<Verdict> {
    const address = String(request.socket.remoteAddress);
    // An Ingress writes the last entry. A client that writes it itself still has one address.
    const client = `${address} for ${request.headers['x-forwarded-for']?.toString().split(',').at(-1)}`;
    const rank = this.#count(client, 1) - 1 / (1 + this.#count(address, 1));
    try {
      return await this.#turns.run(check, isKnown ? 0 : rank, context.signal);
    } finally {
      for (const key of [client, address]) this.#count(key, -1);
    }
  }

  #count(key: string, change: number): number {
    const open = (this.#open.get(key) ?? 0) + change;
    if (open > 0) this.#open.set(key, open);
    else this.#open.delete(key);
    return open;
  }

  /** Suspended gates too, since they keep their callers' batches. */
  async #ask({ table }: ProxyState, request: HttpRequest): Promise<Promise<Answer>[]> {
    const check = { ...request, headers: { ...request.headers, [LOGIN_CHECK_HEADER]: 'true' } };
    return (await gatesOf(this.#router, routeTargets(table))).map((gate) => askGate(gate, check));
  }

  async #decide(key: string, asking: Promise<Answer>[]): Promise<Verdict> {
    // The first gate to admit the caller settles it.
    const admissions = asking.map((each) => each.then((answer) => (isReply(answer) ? [answer] : Promise.reject())));
    const answers = await Promise.any(admissions).catch(() => Promise.all(asking));
    // The gate that has this caller's key may be the one that is down, and that is not the caller's fault.
    const earlier = answers.some(isUnheard) ? this.#admitted.get(key)?.verdict : undefined;
    const verdict = earlier ?? verdictOf(answers);
    const isAdmitted = typeof verdict === 'string';
    this.#admitted.delete(key);
    const staleAt = performance.now() + (isAdmitted ? ADMITTED_MS : REFUSED_MS);
    (isAdmitted ? this.#admitted : this.#refused).set(key, { verdict, staleAt });
    return verdict;
  }
}

function isUnheard(answer: Answer): boolean {
  return !isReply(answer) && answer.status >= 500;
}

function verdictOf(answers: readonly Answer[]): Verdict {
  const refusals = answers.filter((answer) => answer instanceof ProxyError);
  // Only the gate that ran a signed request knows of it, and the others would run it again.
  const replayed = refusals.find(({ message }) => message.startsWith(SIGNATURE_USED));
  if (replayed) return replayed;
  const admitting = answers.find(isReply);
  if (admitting) return String(admitting.headers[CALLER_HEADER] ?? 'unnamed');
  const refusing = refusals.find(({ status }) => status === 401 || status === 403);
  if (!refusing) return mostTelling(refusals);
  if (!answers.some(isUnheard)) return refusing;
  const { failures } = mostTelling(refusals);
  return new ProxyError(refusing.code, `${refusing.message}; some gates could not be asked`, failures);
}
