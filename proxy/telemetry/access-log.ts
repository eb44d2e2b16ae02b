import type { Logger } from '../../core/util/log.ts';
import { clip } from '../../core/util/text.ts';
import { ClientGone, type ErrorCode, ProxyError } from '../errors.ts';
import type { RequestRecord } from './record.ts';

export type Outcome = ErrorCode | 'ok' | 'client_gone';

/**
 * The one log line of a request. It is built from named fields in modelpin's own words: no error message gets in,
 * since a parser's or a backend's may quote the prompt.
 */
export function logRequest(
  log: Logger,
  record: RequestRecord,
  route: string,
  status: number | undefined,
  error: unknown,
): void {
  const { head, ending } = record;
  const failures = error instanceof ProxyError ? error.failures : record.failures;
  const outcome = outcomeOf(error);
  const line = {
    requestId: record.id,
    route,
    caller: record.caller?.name,
    asked: record.asked && clip(record.asked),
    model: record.model,
    unpinned: record.unpinned || undefined,
    backend: head?.backend.name,
    placement: head?.backend.placement,
    digest: head?.check.digest ?? undefined,
    status,
    outcome,
    finish: ending?.finish,
    promptTokens: record.tokens.prompt || ending?.promptTokens,
    outputTokens: record.tokens.output || ending?.outputTokens,
    ms: Math.round(record.elapsedMs),
    queueMs: record.caller && Math.round(record.queueMs),
    serverMs: record.caller && Math.round(record.serverMs),
    passedOver: failures.length > 0 ? failures : undefined,
  };
  if (outcome === 'internal_error') log.error({ ...line, stack: framesOf(error) }, 'request');
  else if (error instanceof ProxyError) log.warn(line, 'request');
  else log.info(line, 'request');
}

export function outcomeOf(error: unknown): Outcome {
  if (error === undefined) return 'ok';
  if (error instanceof ClientGone) return 'client_gone';
  return error instanceof ProxyError ? error.code : 'internal_error';
}

/** Where a bug was thrown, without what it said. */
function framesOf(error: unknown): string[] | undefined {
  if (!(error instanceof Error) || !error.stack) return undefined;
  const frames = error.stack.split('\n').slice(error.message.split('\n').length);
  return [error.name, ...frames.map((frame) => frame.trim())];
}
