import {
  defaultTextMapGetter,
  ROOT_CONTEXT,
  type Span,
  SpanKind,
  SpanStatusCode,
  type Tracer,
  trace,
} from '@opentelemetry/api';
import { W3CTraceContextPropagator } from '@opentelemetry/core';
import { STATUSES } from '../../errors.ts';
import { answerAttributes, attemptAttributes, OPERATIONS, requestAttributes, routeAttributes } from './attributes.ts';
import type { RequestTrace } from './tracer.ts';

/** An error's code. Its message may quote a prompt, so no span gets that. */
export type ErrorType = (error: unknown) => string;

const propagator = new W3CTraceContextPropagator();
const statuses: Record<string, number> = STATUSES;

/** Starts a request's span. Those of the queue and the attempts are its children. */
export function traceRequest(
  tracer: Tracer,
  errorType: ErrorType,
  route: string,
  traceparent: string | undefined,
): RequestTrace {
  const caller = propagator.extract(ROOT_CONTEXT, { traceparent }, defaultTextMapGetter);
  const server = tracer.startSpan(route, { kind: SpanKind.SERVER, attributes: routeAttributes(route) }, caller);
  const parent = trace.setSpan(caller, server);
  return {
    traceparent: traceparentOf(server),

    queued(slot) {
      const span = tracer.startSpan('queue', {}, parent);
      slot.then(
        () => span.end(),
        (error: unknown) => fail(span, errorType(error)).end(),
      );
    },

    attempt({ endpoint, backend }, request) {
      const { model } = endpoint.target.spec;
      const name = `${OPERATIONS[request.kind]} ${model}`;
      const attributes = attemptAttributes(endpoint, backend, request);
      const span = tracer.startSpan(name, { kind: SpanKind.CLIENT, attributes }, parent);
      return {
        traceparent: traceparentOf(span),
        finished: (ending, check) => span.setAttributes(answerAttributes(model, request, ending, check)),
        failed: (error) => fail(span, errorType(error)),
        end: () => span.end(),
      };
    },

    end(record, status, failure) {
      const outcome = errorType(failure);
      server.setAttributes(requestAttributes(record, status, outcome));
      // By the HTTP conventions, a client's mistake is no error of the server's. A stream fails after its 200.
      if ((statuses[outcome] ?? 0) >= 500) fail(server, outcome);
      server.end();
    },
  };
}

function fail(span: Span, type: string): Span {
  return span.setAttribute('error.type', type).setStatus({ code: SpanStatusCode.ERROR });
}

function traceparentOf(span: Span): string {
  const { traceId, spanId, traceFlags } = span.spanContext();
  return `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, '0')}`;
}
