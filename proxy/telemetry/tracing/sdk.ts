// The entry of dist/tracing.js. The SDK itself reads the endpoint, headers, sampler and batch sizes from OTEL_*.
import type { LookupAddress } from 'node:dns';
import { lookup } from 'node:dns/promises';
import { readFileSync } from 'node:fs';
import type { AgentOptions } from 'node:https';
import type { LookupFunction } from 'node:net';
import { DiagLogLevel, diag } from '@opentelemetry/api';
import { setGlobalErrorHandler } from '@opentelemetry/core';
import { OTLPTraceExporter as JsonExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { OTLPTraceExporter as ProtobufExporter } from '@opentelemetry/exporter-trace-otlp-proto';
import { defaultResource, detectResources, envDetector, resourceFromAttributes } from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { messageOf } from '../../../core/util/errors.ts';
import type { Logger } from '../../../core/util/log.ts';
import { secretText } from '../../../core/util/secret-files.ts';
import { type ExportProtocol, otlpSetting } from './environment.ts';
import { type ErrorType, traceRequest } from './spans.ts';
import type { Tracer } from './tracer.ts';

export function startTracer(protocol: ExportProtocol, log: Logger, errorType: ErrorType): Tracer {
  const warn = (problem: string) => log.warn({ problem }, 'OpenTelemetry has a problem');
  diag.setLogger({ error: warn, warn, info: warn, debug: warn, verbose: warn }, DiagLogLevel.WARN);
  const lost = (error: unknown) => log.warn({ problem: messageOf(error) }, 'spans were not exported');
  setGlobalErrorHandler(lost);

  const Exporter = protocol === 'http/json' ? JsonExporter : ProtobufExporter;
  const provider = new BasicTracerProvider({
    resource: defaultResource()
      .merge(resourceFromAttributes({ 'service.name': 'modelpin' }))
      .merge(detectResources({ detectors: [envDetector] })),
    spanProcessors: [new BatchSpanProcessor(new Exporter({ httpAgentOptions: agentOptions() }))],
  });
  const tracer = provider.getTracer('modelpin');
  return {
    request: (route, traceparent) => traceRequest(tracer, errorType, route, traceparent),
    shutdown: () => provider.shutdown().catch(lost),
  };
}

/** These replace the SDK's own, which is why the certificates are read here. */
function agentOptions(): AgentOptions {
  const file = (suffix: string) => {
    const path = otlpSetting(process.env, suffix)?.value;
    return path === undefined ? undefined : secretText(readFileSync(path), path);
  };
  return {
    keepAlive: true,
    lookup: sharedLookup(),
    ca: file('CERTIFICATE'),
    cert: file('CLIENT_CERTIFICATE'),
    key: file('CLIENT_KEY'),
  };
}

/** One lookup of the collector at a time. Lookups that hang would otherwise take the threads that backends' need. */
function sharedLookup(): LookupFunction {
  let pending: Promise<LookupAddress[]> | undefined;
  return (host, { all }, callback) => {
    pending ??= lookup(host, { all: true }).finally(() => {
      pending = undefined;
    });
    pending.then(
      (found) => callback(null, all ? found : (found[0]?.address ?? ''), found[0]?.family),
      (error: Error) => callback(error, ''),
    );
  };
}
