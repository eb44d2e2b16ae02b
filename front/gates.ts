// Calls to gates other than prompts. Prompts take the pipeline, as they do in a sidecar.

import type { Connection } from '../core/upstream/connection.ts';
import { isUpstreamError, UpstreamError } from '../core/upstream/error.ts';
import type { HttpRequest, ReplyLimits } from '../core/upstream/short-reply.ts';
import { readReply } from '../core/upstream/short-reply.ts';
import type { Signal } from '../core/util/abort.ts';
import { RequestSignal } from '../core/util/abort.ts';
import { isObject, parseObject } from '../core/util/json.ts';
import { clip } from '../core/util/text.ts';
import { settledWithin } from '../core/util/wait.ts';
import type { AttemptFailure, ErrorCode } from '../proxy/errors.ts';
import { ProxyError, STATUSES } from '../proxy/errors.ts';
import type { Verifier } from '../proxy/pipeline/pinned-connection.ts';
import { PinnedConnection } from '../proxy/pipeline/pinned-connection.ts';
import { OllamaSession } from '../proxy/protocols/ollama/session.ts';
import type { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import type { RouteTable } from '../proxy/routing/route-table.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';
import { retryAfterIn, verifyUnlessGate } from '../router/gate-client.ts';
import type { Router } from '../router/router.ts';

/** How long a caller waits for a gate whose last call failed. */
const DOWN_WAIT_MS = 250;

export type GateReply = Awaited<ReturnType<typeof readReply>> & { endpoint: ModelEndpoint };

const checkGate = verifyUnlessGate(0);

/** Passes a connection only once a gate has answered on it, to a question that carried no credential. */
export const requireGate: Verifier = (session, target) => {
  if (session instanceof OllamaSession && !session.runtime)
    return session.readRuntime().then(() => requireGate(session, target));
  if (session instanceof OllamaSession && session.transport.isGate) return checkGate(session, target);
  // Behind a balancer, the next connection may reach a replica that has one.
  session.transport.close();
  throw new UpstreamError('drift', 'no gate stands before this server, and a front proxy serves only gates');
};

/** Each address of these targets once, in the order in which to try them. */
export async function gatesOf(router: Router, targets: readonly RouteTarget[], prefer?: string) {
  await router.refresh(targets);
  const now = performance.now();
  const ranked = router
    .modelEndpoints(targets)
    .sort((a, b) => Number(b.isUp(now)) - Number(a.isUp(now)) || a.target.rank(prefer) - b.target.rank(prefer));
  return [...Map.groupBy(ranked, ({ server }) => server).values()].flatMap((same) => same.slice(0, 1));
}

export function routeTargets({ routes }: RouteTable): RouteTarget[] {
  return routes.flatMap(({ targets }) => targets);
}

export function unsuspended(targets: readonly RouteTarget[]): RouteTarget[] {
  return targets.filter(({ backend }) => !backend.suspend);
}

/** Runs `work` on a connection to a gate. Only the lack of an answer counts against the gate, never a refusal. */
export async function atGate<T>(
  endpoint: ModelEndpoint,
  signal: Signal,
  work: (gate: Connection) => Promise<T>,
  options?: { dials: boolean },
): Promise<T> {
  const { server } = endpoint;
  const startedAt = performance.now();
  const run = () =>
    PinnedConnection.run(
      endpoint,
      signal,
      requireGate,
      ({ session }) => {
        if (!(session instanceof OllamaSession)) throw new Error('the server has not shown itself to be a gate');
        server.runtime = session.runtime?.version;
        return work(session.transport);
      },
      options,
    );
  try {
    // An idle connection may have been closed just as the call set out on it.
    const result = await run().catch((error: unknown) => {
      if (!isUpstreamError(error, 'unreachable') || !error.details.dropped) throw error;
      server.closeIdle();
      return run();
    });
    server.breaker.succeed(startedAt);
    return result;
  } catch (error) {
    if (isUpstreamError(error, 'unreachable')) endpoint.failed(error, startedAt);
    throw error;
  }
}

/** One gate's whole reply. Undefined if it gives none, or if it is known to be down and gives none at once. */
export async function askGate(
  endpoint: ModelEndpoint,
  request: HttpRequest,
  limits?: ReplyLimits,
): Promise<GateReply | undefined> {
  const isDown = endpoint.server.breaker.reason !== undefined;
  const asking = atGate(endpoint, new RequestSignal(), (gate) => readReply(gate, request, limits)).then(
    (reply) => ({ ...reply, endpoint }),
    (error: unknown) => (error instanceof UpstreamError ? undefined : Promise.reject(error)),
  );
  // The call goes on, so that a gate which is merely slow is found to be up again.
  const late = isDown && !(await settledWithin(Promise.allSettled([asking]), DOWN_WAIT_MS));
  return late ? undefined : asking;
}

/** A gate's refusal, to be said again in the caller's own API. */
export function refusalOf({ status, headers, body }: Omit<GateReply, 'endpoint'>): ProxyError {
  const code = String(headers['modelpin-error']);
  const { error } = parseObject(body.toString()) ?? {};
  const message = isObject(error) ? error.message : error;
  if (!Object.hasOwn(STATUSES, code)) return new ProxyError('backend_error', `a gate answered ${status}`);
  const text = typeof message === 'string' ? clip(message, 1000) : `a gate answered ${code}`;
  return new ProxyError(code as ErrorCode, text, [], retryAfterIn(headers));
}

export function noGateAnswers(failures: readonly AttemptFailure[] = []): ProxyError {
  return new ProxyError('backend_unavailable', 'no gate answers', failures);
}
