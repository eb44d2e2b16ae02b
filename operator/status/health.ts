import { GATE_LABEL } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Backend } from '../../core/table/table.ts';
import { judgePin, type Pin, runtimeDrift } from '../../core/upstream/pin.ts';
import { clip } from '../../core/util/text.ts';
import type { Health, ReplicaStatus } from '../../crds/src/status.ts';
import type { Problem } from '../compile/resources.ts';
import type { ProbeResult } from '../probes/probe.ts';

export const MAX_LISTED = 16;
export const MAX_MESSAGE = 512;

const VERIFIED = usable('Verified', 'on its pin');
const UNVERIFIED = usable('Unverified', 'reachable; its digest is not checked');
const REACHABLE = usable('Reachable', 'reachable');

export function usable(reason: string, message: string): Health {
  return { usable: true, reason, message };
}

export function unusable({ reason, message }: Problem): Health {
  return { usable: false, reason, message: clip(message, MAX_MESSAGE) };
}

export function labelAdvice({ protocol, name }: Backend): string {
  return protocol === 'LlamaServer' ? `label its pod ${GATE_LABEL}: ${name}` : `label Ollama's pod ${GATE_LABEL}`;
}

export function getAGate(backend: Backend): string {
  return `${labelAdvice(backend)}, or restart it if it has the label`;
}

/** Whether a server answered with no gate before it. */
export function isBare(result: ProbeResult): boolean {
  return result.state === 'NotGated' || (result.state === 'Listed' && !result.gated);
}

/** Judges a probe result against one pin or, with no pin, against the backend's own spec. */
export function replicaStatus(probeResult: ProbeResult, backend: Backend, pin?: Pin): ReplicaStatus {
  const { name } = probeResult;
  const { runtimeVersion, protocol } = backend;
  switch (probeResult.state) {
    case 'NotProbed':
      return { name, ...usable('NotProbed', probeResult.message ?? 'only the consuming pod can reach it') };
    case 'Reachable':
      return { name, ...(pin ? UNVERIFIED : REACHABLE) };
    case 'NotGated': {
      const message = `it has no gate, and only a gate can tell which files llama-server has loaded: ${getAGate(backend)}`;
      return { name, gated: false, ...unusable({ reason: 'NotGated', message }) };
    }
    case 'Listed': {
      const { runtime, tags, gated, refused } = probeResult;
      if (!pin) {
        const drift = runtimeDrift(runtime, runtimeVersion, protocol);
        return { name, runtime, gated, ...(drift ? unusable(drift) : REACHABLE) };
      }
      const { listing, drift } = judgePin({ ...pin, runtimeVersion, protocol }, runtime, tags);
      const refusal = listing ? undefined : refused?.get(canonicalName(pin.model));
      const health = drift ? unusable(refusal ?? drift) : pin.digests ? VERIFIED : UNVERIFIED;
      return { name, runtime, digest: listing?.digest, ...health };
    }
    default:
      return { name, ...unusable({ reason: probeResult.state, message: probeResult.message }) };
  }
}

/** A backend, or a model on it, is usable if any replica is. */
export function backendHealth(replicas: readonly ReplicaStatus[], { suspend }: Backend): Health {
  if (suspend) return unusable({ reason: 'Suspended', message: 'suspended' });
  const [first] = replicas;
  if (!first) return unusable({ reason: 'NoEndpoints', message: 'its Service has no ready endpoint' });
  const good = replicas.find((replica) => replica.usable);
  if (good) return usable(good.reason, good.message);
  return unusable({ reason: first.reason, message: listed(replicas.map(describeReplica), '; ') });
}

export function describeReplica({ name, message }: ReplicaStatus): string {
  return `${name}: ${message}`;
}

/** The unusable replicas come first, so that cutting the list does not hide them. */
export function listReplicas(replicas: readonly ReplicaStatus[]): ReplicaStatus[] {
  return replicas.toSorted((a, b) => Number(a.usable) - Number(b.usable)).slice(0, MAX_LISTED);
}

export function countUsable(parts: readonly Health[]): string {
  return `${parts.filter((part) => part.usable).length}/${parts.length}`;
}

/** The first three, and how many more there are. */
export function listed(items: readonly string[], separator = ', '): string {
  const more = items.length - 3;
  return items.slice(0, 3).join(separator) + (more > 0 ? ` and ${more} more` : '');
}
