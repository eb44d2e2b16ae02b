import { UpstreamError } from '../../../core/upstream/error.ts';
import { messageOf } from '../../../core/util/errors.ts';
import type { Logger } from '../../../core/util/log.ts';
import { outcomeOf } from '../access-log.ts';
import { exportProtocol } from './environment.ts';
import type { Tracer } from './tracer.ts';

/** Loads OpenTelemetry if the environment asks for traces. A setting that cannot be honoured costs only the traces. */
export async function loadTracer(log: Logger): Promise<Tracer | undefined> {
  try {
    const protocol = exportProtocol(process.env);
    if (!protocol) return undefined;
    // The build makes this a file of its own, dist/tracing.js.
    const { startTracer } = await import('./sdk.ts');
    const tracer = startTracer(protocol, log, errorType);
    log.info({ protocol }, 'tracing is on');
    return tracer;
  } catch (error) {
    log.error({ problem: messageOf(error) }, 'tracing is off');
    return undefined;
  }
}

/** Decided here, because the other bundle would have error classes of its own. */
function errorType(error: unknown): string {
  return error instanceof UpstreamError ? error.kind : outcomeOf(error);
}
