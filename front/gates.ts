// Calls to gates other than prompts. Prompts take the pipeline, as they do in a sidecar.

import type { Connection } from '../core/upstream/connection.ts';
import { isUpstreamError, UpstreamError } from '../core/upstream/error.ts';
import type { HttpRequest, ReplyLimits } from '../core/upstream/short-reply.ts';
import { readReply } from '../core/upstream/short-reply.ts';
import type { Signal } from '../core/util/abort.ts';
import { RequestSignal } from '../core/util/abort.ts';
import { settledWithin } from '../core/util/wait.ts';
import { ProxyError } from '../proxy/errors.ts';
import { PinnedConnection } from '../proxy/pipeline/pinned-connection.ts';
import { OllamaSession } from '../proxy/protocols/ollama/session.ts';
import type { Session } from '../proxy/protocols/protocol.ts';
import type { ModelEndpoint } from '../proxy/routing/model-endpoint.ts';
import type { RouteTable } from '../proxy/routing/route-table.ts';
import type { RouteTarget } from '../proxy/routing/route-target.ts';
import { bestFirst } from '../router/load-balancer.ts';
import type { Router } from '../router/router.ts';
import { isSuccess, noGateAnswers, refusalOf } from './refusals.ts';

/** How long a caller waits for a gate whose last call failed. */
const DOWN_WAIT_MS = 250;

export type GateReply = Awaited<ReturnType<typeof readReply>> & { endpoint: ModelEndpoint };

/** Passes a connection only once a gate has answered on it, to a question that carried no credential. */
export function requireGate(session: Session): Promise<undefined> | undefined {
  if (!(session instanceof OllamaSession)) throw new Error('no gate speaks this protocol');
  return session.transport.isGate ? undefined : findGate(session);
}

async function findGate(session: OllamaSession): Promise<undefined> {
  const { transport } = session;
  // A gate whose server is down answers with an error, and still knows its callers and their batches.
  await session.readRuntime().catch((error: unknown) => (transport.closed ? Promise.reject(error) : undefined));
  if (transport.isGate) return;
  // Behind a balancer, the next connection may reach a replica that has one.
  transport.close();
  throw new UpstreamError('drift', 'no gate stands before this server, and a front proxy serves only gates');
}

/** Each address of these targets once, in the order in which to try them. */
export async function gatesOf(router: Router, targets: readonly RouteTarget[], prefer?: string) {
  await router.refresh(targets);
  const ranked = bestFirst(router.modelEndpoints(targets), prefer);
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
        server.runtime = session.runtime?.version ?? server.runtime;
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

/** One gate's whole reply, or the error that it makes for the caller. A gate that is known to be down has little time. */
export async function askGate(
  endpoint: ModelEndpoint,
  request: HttpRequest,
  limits?: ReplyLimits,
): Promise<GateReply | ProxyError> {
  const { reason } = endpoint.server.breaker;
  const asking = atGate(endpoint, new RequestSignal(), (gate) => readReply(gate, request, limits)).then(
    (reply) => (isSuccess(reply) ? { ...reply, endpoint } : refusalOf(reply, reply.body)),
    (error: unknown) => unanswered(endpoint, error),
  );
  // The call goes on, so that a gate which is merely slow is found to be up again.
  const late = reason !== undefined && !(await settledWithin(Promise.allSettled([asking]), DOWN_WAIT_MS));
  return late ? noGateAnswers([endpoint.describe(reason)]) : asking;
}

/** Throws an error that is not the gate's. */
export function unanswered(endpoint: ModelEndpoint, error: unknown): ProxyError {
  if (error instanceof UpstreamError) return noGateAnswers([endpoint.describe(error.message)]);
  throw error;
}

export function isReply(answer: GateReply | ProxyError): answer is GateReply {
  return !(answer instanceof ProxyError);
}
