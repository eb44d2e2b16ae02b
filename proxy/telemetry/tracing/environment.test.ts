import { expect, test } from 'vitest';
import { exportProtocol } from './environment.ts';

const ON = { OTEL_EXPORTER_OTLP_ENDPOINT: 'http://collector:4318' };

test.each([
  [{}, undefined],
  // As the kubelet sets for a Service named otel-collector.
  [{ OTEL_COLLECTOR_PORT: 'tcp://10.0.0.1:4317', OTEL_SERVICE_NAME: 'app' }, undefined],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '', OTEL_TRACES_EXPORTER: ' ' }, undefined],
  [{ ...ON, OTEL_SDK_DISABLED: 'TRUE', OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' }, undefined],
  [{ ...ON, OTEL_TRACES_EXPORTER: 'none' }, undefined],
  [{ ...ON, OTEL_SDK_DISABLED: 'false' }, 'http/protobuf'],
  [{ OTEL_TRACES_EXPORTER: 'otlp' }, 'http/protobuf'],
  [{ OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: 'https://collector/v1/traces' }, 'http/protobuf'],
  [{ ...ON, OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc', OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: 'http/json' }, 'http/json'],
])('%j exports by %s', (env, protocol) => {
  expect(exportProtocol(env)).toBe(protocol);
});

test.each([
  [{ ...ON, OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' }, /^OTEL_EXPORTER_OTLP_PROTOCOL is .grpc., which is not supported/],
  [{ OTEL_TRACES_EXPORTER: 'zipkin' }, /^OTEL_TRACES_EXPORTER is .zipkin., which is not supported/],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: 'collector:4318' }, /^OTEL_EXPORTER_OTLP_ENDPOINT must be an http or https URL$/],
])('%j is refused by name', (env, message) => {
  expect(() => exportProtocol(env)).toThrow(message);
});
