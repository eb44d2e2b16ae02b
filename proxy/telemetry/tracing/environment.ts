import { quoted } from '../../../core/util/text.ts';

export type ExportProtocol = 'http/protobuf' | 'http/json';

interface Setting {
  name: string;
  value: string;
}

/** How the standard variables ask for spans to be sent, if they do. Throws if that is not supported. */
export function exportProtocol(env: NodeJS.ProcessEnv): ExportProtocol | undefined {
  if (setting(env, 'OTEL_SDK_DISABLED')?.value.toLowerCase() === 'true') return undefined;
  const exporter = setting(env, 'OTEL_TRACES_EXPORTER');
  const endpoint = otlpSetting(env, 'ENDPOINT');
  if (exporter ? exporter.value.toLowerCase() === 'none' : !endpoint) return undefined;
  if (exporter && exporter.value.toLowerCase() !== 'otlp') throw unsupported(exporter, 'otlp or none');
  // The SDK would send to localhost instead. The value is not quoted, since it may hold a password.
  if (endpoint && !/^https?:$/.test(URL.parse(endpoint.value)?.protocol ?? '')) {
    throw new Error(`${endpoint.name} must be an http or https URL`);
  }
  const protocol = otlpSetting(env, 'PROTOCOL');
  if (!protocol) return 'http/protobuf';
  const value = protocol.value.toLowerCase();
  if (value === 'http/protobuf' || value === 'http/json') return value;
  throw unsupported(protocol, "http/protobuf or http/json, with the collector's HTTP port (usually 4318)");
}

/** The variable for traces wins over the one for all signals. */
export function otlpSetting(env: NodeJS.ProcessEnv, suffix: string): Setting | undefined {
  return setting(env, `OTEL_EXPORTER_OTLP_TRACES_${suffix}`) ?? setting(env, `OTEL_EXPORTER_OTLP_${suffix}`);
}

/** An empty variable counts as unset. */
function setting(env: NodeJS.ProcessEnv, name: string): Setting | undefined {
  const value = env[name]?.trim();
  return value ? { name, value } : undefined;
}

function unsupported({ name, value }: Setting, choices: string): Error {
  return new Error(`${name} is ${quoted(value)}, which is not supported; use ${choices}`);
}
