import { X509Certificate } from 'node:crypto';
import type { PresetOptions } from '../../core/llama/preset-options.ts';
import { credentialKey, type Tls } from '../../core/table/access.ts';
import type { RunnerOptions } from '../../core/table/runner-options.ts';
import { DEFAULT_CONCURRENCY } from '../../core/table/schema.ts';
import type { Address, Backend } from '../../core/table/table.ts';
import { parseDuration } from '../../core/util/duration.ts';
import { describeIssues } from '../../core/util/json.ts';
import { quoted } from '../../core/util/text.ts';
import { depthIssues } from '../../crds/src/depth.ts';
import type { GateSpec } from '../../crds/src/gate.ts';
import { type BackendSpec, backendSpec } from '../../crds/src/inference-backend.ts';
import { presetKeyProblem } from '../../crds/src/preset-options.ts';
import type { Locator } from './address.ts';
import { failed, type Resolved, type Resource } from './resources.ts';

export interface CompiledBackend {
  backend: Backend;
  /** The defaults for this backend's targets. A model may override them. */
  priority: number;
  weight: number;
  runnerOptions?: RunnerOptions | undefined;
  presetOptions?: PresetOptions | undefined;
  gate?: GateSpec | undefined;
  /** These two are as the resource has them. */
  protocol: BackendSpec['protocol'];
  concurrency?: number | undefined;
}

export function compileBackend({ metadata, spec: raw }: Resource, locate: Locator): Resolved<CompiledBackend> {
  const tooDeep = depthIssues(raw);
  if (tooDeep.length > 0) return failed('InvalidSpec', describeIssues(tooDeep, ['spec']));
  const { data: spec, error } = backendSpec.safeParse(raw);
  if (error) return failed('InvalidSpec', describeIssues(error.issues, ['spec']));
  if (spec.auth && !credentialKey(`${metadata.namespace}/${metadata.name}`)) {
    return failed('InvalidSpec', "spec.auth: NAMESPACE.NAME must be a Secret's key, of at most 253 characters");
  }
  if (!isReadable(spec.tls?.caBundle)) return failed('InvalidSpec', 'spec.tls.caBundle: a certificate is damaged');
  const badOption = presetProblem(spec.presetOptions);
  if (badOption) return failed('InvalidSpec', `spec.${badOption}`);
  const { value: address, problem } = locate(spec, metadata.namespace);
  if (problem) return { problem };

  const isBare = spec.protocol === 'LlamaServer' && !spec.gate;
  const backend: Backend = {
    name: metadata.name,
    protocol: isBare ? 'OpenAI' : spec.protocol,
    address,
    auth: spec.auth,
    tls: tlsOf(spec, address, metadata.namespace),
    // An ExternalName is some other host, which is not shown a pod's token.
    ...(spec.gate && (spec.service && address.kind !== 'host' ? { gate: true } : { externalGate: true })),
    suspend: spec.suspend,
    runtimeVersion: spec.runtimeVersion,
    concurrency: spec.concurrency ?? DEFAULT_CONCURRENCY,
    stallTimeoutMs: spec.stallTimeout === undefined ? undefined : parseDuration(spec.stallTimeout),
    minGpuPercent: spec.minGpuPercent || undefined,
    placement: spec.placement,
    servingConfiguration: spec.servingConfiguration,
    query: spec.query,
    refusesOverflow: isBare || spec.refusesOverflow,
  };
  const { protocol, priority, weight, runnerOptions, presetOptions, gate, concurrency } = spec;
  return { value: { backend, protocol, priority, weight, runnerOptions, presetOptions, gate, concurrency } };
}

export function presetProblem(options: PresetOptions = {}): string | undefined {
  const key = Object.keys(options).find(presetKeyProblem);
  return key === undefined ? undefined : `presetOptions: ${quoted(key)} ${presetKeyProblem(key)}`;
}

/** A Service is dialled by IP address, so its name has to travel with it. An ExternalName is its own host. */
function tlsOf({ tls, service }: BackendSpec, { kind }: Address, namespace: string): Tls | undefined {
  if (!tls || !service || kind === 'host') return tls;
  return { ...tls, serverName: tls.serverName ?? `${service.name}.${namespace}.svc` };
}

/** OpenSSL would stop at a damaged certificate in silence, and trust none after it. */
function isReadable(bundle = ''): boolean {
  try {
    for (const [pem] of bundle.matchAll(/-----BEGIN[^-]+-----[^-]+-----END[^-]+-----/g)) new X509Certificate(pem);
    return true;
  } catch {
    return false;
  }
}
