// Finds the cause of a failed call: drift, the request, or the server.
import { isUpstreamError, UpstreamError } from '../../core/upstream/error.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { type Inference, isRerank } from '../inference.ts';
import type { Meter, Plan } from '../protocols/protocol.ts';
import type { Endpoint } from '../routing/endpoint.ts';
import type { ModelEndpoint } from '../routing/model-endpoint.ts';
import { PinnedConnection, type Verifier } from './pinned-connection.ts';

/** Failover waits this long for a control prompt. A slower server is judged once it has answered. */
const CONTROL_WAIT_MS = 2000;
/** Long enough to load a model again. */
const CONTROL_TIMEOUT_MS = 60_000;
const REDIAL_MS = 500;

const GENERATE: Inference = { kind: 'completion', stream: false, sampling: {}, prompt: 'Hi' };
const EMBED: Inference = { kind: 'embedding', inputs: ['Hi'] };
const RERANK: Inference = { kind: 'embedding', query: 'Hi', inputs: ['Hi'] };

export const SHORT_ANSWER: Meter = {
  count(_received, buffered) {
    if (buffered > 1024 * 1024) throw new UpstreamError('too-large', 'the answer to a short prompt is too large');
  },
};

export interface FailedCall {
  endpoint: ModelEndpoint;
  request: Inference;
  plan: Plan;
  verifier: Verifier;
  confirm(): Promise<unknown>;
}

export async function diagnose(error: UpstreamError, failed: FailedCall): Promise<UpstreamError> {
  const { endpoint } = failed;
  if (error.details.dropped) return diagnoseDrop(error, endpoint.server);
  // A 400 or an overflow from other weights is not the request's fault, so drift outranks the call's own error.
  const found = await failed.confirm().catch((other: unknown) => other);
  if (isUpstreamError(found, 'drift')) return found;
  if (error.kind !== 'error') return error;

  endpoint.control ??= answersOthers(failed).finally(() => {
    endpoint.control = undefined;
  });
  const { control } = endpoint;
  if (await settledWithin(control, CONTROL_WAIT_MS)) return error.with({ inputOnly: await control });
  void control.then((answers) => answers || endpoint.failed(error, 0));
  return error.with({ inputOnly: true });
}

/** A sound server closes a connection now and then, but it takes the next. Behind a ClusterIP, another replica would. */
export async function diagnoseDrop(error: UpstreamError, server: Endpoint): Promise<UpstreamError> {
  if (server.balanced) return error.with({ crashed: true });
  const session = server.dial();
  let refused = false;
  const ping = session.ping().catch((error: unknown) => {
    refused = isUpstreamError(error, 'unreachable');
  });
  await settledWithin(ping, REDIAL_MS);
  const crashed = refused;
  session.transport.close();
  return error.with({ crashed });
}

/**
 * Whether a model that has just failed one request still answers others. A server gives the same status for an input
 * that it trips over and for being broken, in words that change with each version, so it is asked for one token of a
 * prompt that is known to be harmless.
 */
async function answersOthers({ endpoint, request: failed, plan: terms, verifier }: FailedCall): Promise<boolean> {
  const since = performance.now();
  const signal = AbortSignal.timeout(CONTROL_TIMEOUT_MS);
  const plan = { ...terms, outputTokens: 1, sampling: {}, think: undefined, format: undefined };
  // A healthy chat model fails every embedding, so a completion is tried too before the server is blamed.
  const controls = failed.kind === 'embedding' ? [EMBED, GENERATE] : [GENERATE];
  for (const request of isRerank(failed) ? [RERANK] : controls) {
    try {
      return await PinnedConnection.run(endpoint, signal, verifier, async ({ session, backend, check, startedAt }) => {
        await session.call({ request, plan, backend, meter: SHORT_ANSWER, write: () => undefined }, check);
        endpoint.answered(startedAt);
        return true;
      });
    } catch {
      // The control prompt may have queued behind long answers, whose output shows that the model works.
      if (signal.aborted) return endpoint.answeredAt > since;
    }
  }
  return false;
}
