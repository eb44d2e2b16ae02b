// Finds `gpu_percent` where nothing depends on it. Most answers reuse a measurement, and none fails for want of one.

import { Connection } from '../../../core/upstream/connection.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import type { Launches } from '../../../core/upstream/launches.ts';
import { leastGpuPercent } from '../../../core/upstream/placement.ts';
import { startReplyTimeout } from '../../../core/util/wait.ts';
import type { Ending } from '../../inference.ts';
import type { Attempt } from '../attempt.ts';
import type { PinnedConnection } from '../pinned-connection.ts';
import { recordGpuPercent } from './record.ts';
import { findRunners } from './runners.ts';

/** Another client may have the model loaded anew, which no answer here would show. */
const FRESH_MS = 2000;
/** `load_duration` also counts Ollama's set-up of each request, which takes up to 200 ms with a large vocabulary. */
const LOAD_NS = 250e6;
/** From 0.32.4, Ollama lists its runners only once none is loading, and a finished answer must not wait for that. */
const TIMEOUT_MS = 1000;
/** After a failure, not even a load is measured for this long: where models take turns, each answer would wait. */
const RETRY_MS = 10_000;

/** The placement of an answer. It may close the attempt's connection, so the pin has to be confirmed first. */
export async function gpuPercentFor(attempt: Attempt, { timings }: Ending): Promise<number | undefined> {
  const { endpoint, session, check } = attempt.connection;
  const { measurements } = endpoint.gpu;
  const server = endpoint.server.balanced ? session : endpoint.server;
  const [last, digest, now] = [measurements.get(server), check.listing?.digest, performance.now()];
  const kept = last?.digest === digest && (timings.load ?? 0) < LOAD_NS ? last : undefined;
  if (last && (kept || last.failed) && now < last.freshUntil) return kept?.percent;

  // Answers that end meanwhile keep the last measurement.
  if (kept) kept.freshUntil = now + FRESH_MS;
  try {
    const percent = await measure(attempt.connection, attempt.context.state.launches);
    measurements.set(server, { digest, percent, freshUntil: performance.now() + FRESH_MS });
    recordGpuPercent(attempt, percent);
    return percent;
  } catch (error) {
    if (!(error instanceof UpstreamError)) throw error;
    measurements.set(server, {
      digest,
      percent: kept?.percent,
      freshUntil: performance.now() + RETRY_MS,
      failed: true,
    });
    return kept?.percent;
  }
}

/** Undefined unless the model is loaded. */
export async function measure(pinned: PinnedConnection, launches: Launches): Promise<number | undefined> {
  const { transport } = pinned.session;
  if (!(transport instanceof Connection)) return undefined;
  const late = () => transport.close(new UpstreamError('unreachable', 'it did not list its runners in time'));
  const timer = startReplyTimeout(late, TIMEOUT_MS);
  const { own } = await findRunners(transport, pinned, launches).finally(() => clearTimeout(timer));
  return leastGpuPercent(own);
}
