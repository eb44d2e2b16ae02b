import { canonicalName } from '../../core/table/model-name.ts';
import type { AttemptFailure } from '../errors.ts';
import type { Inference } from '../inference.ts';
import type { Head, RequestRecord } from '../telemetry/record.ts';
import type { Answer } from './lease.ts';

const PROTOCOL_VERSION = 1;

/** What is known before any answer: which weights, on which server, under which limits. */
export function servingFacts({ route: { model }, target: { spec }, backend, check }: Head) {
  return {
    model: model.model,
    backend_model:
      spec.model === model.model || canonicalName(spec.model) === canonicalName(model.model) ? undefined : spec.model,
    model_digest: check.digest,
    verified: check.digest ? (check.verified ?? 'manifest') : undefined,
    runtime: check.runtime,
    placement: backend.placement ?? null,
    context_tokens: model.context.tokens,
    max_output_tokens: model.context.maxOutputTokens,
    timeout_seconds: model.timeoutMs / 1000,
    concurrency: backend.concurrency,
    fallback: null as readonly AttemptFailure[] | null,
    protocol_version: PROTOCOL_VERSION,
    serving_configuration: backend.servingConfiguration ?? {},
  };
}

export type Provenance = ReturnType<typeof provenance>;

/** The `inference_provenance` of an answer. Its times include the queue and failed attempts. */
export function provenance({ elapsedMs, failures }: RequestRecord, head: Head, request: Inference, answer: Answer) {
  const { outputTokens, timings, truncated } = answer.ending;
  // Ollama's Go engine reports a negative time for an answer of one token.
  const seconds = timings.output === undefined ? elapsedMs / 1000 : timings.output / 1e9;
  // Not a spread: V8 takes a slow path for each key that is added after a leading one.
  return Object.assign(servingFacts(head), {
    fallback: failures.length > 0 ? failures : null,
    options: answer.options,
    backend_api: answer.api,
    wall_seconds: Math.round(elapsedMs) / 1000,
    backend: head.backend.name,
    admission: answer.plan.admission,
    revision: head.route.revision,
    truncated_inputs: truncated?.length ? truncated : undefined,
    omitted_tools: request.kind === 'chat' ? request.omittedTools : undefined,
    gpu_percent: head.check.gpuPercent ?? null,
    latency_ms: Math.round(elapsedMs),
    tokens_per_second: outputTokens && seconds > 0 ? Math.round((outputTokens / seconds) * 100) / 100 : null,
  });
}
