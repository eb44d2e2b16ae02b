// A gate answers questions and runs batches by its own table, which may differ from this process's.

import { runtimeDrift } from '../../core/upstream/pin.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import type { Route } from '../../proxy/routing/route-table.ts';

/** A gate may have another default model, so it is always given a name. */
export function nameOf({ model }: Route): string {
  return model.names[0] ?? model.model;
}

export function healthPath(name: string): string {
  return `/health?model=${encodeURIComponent(name)}`;
}

/** The error for a gate's answer whose headers name a digest or a runtime that this pin does not accept. */
export function mismatchOf(
  { model, targets }: Route,
  gate: ModelEndpoint,
  headers: UpstreamResponse['headers'],
): ProxyError | undefined {
  const { upstreamKey, backend } = gate.target;
  const digest = String(headers['modelpin-digest']);
  const isAccepted = targets.some(
    (target) => target.upstreamKey === upstreamKey && (target.spec.digests?.includes(digest) ?? true),
  );
  const reason = isAccepted
    ? runtimeDrift(String(headers['modelpin-runtime']), backend.runtimeVersion, backend.protocol)?.message
    : "its gate's table pins another digest";
  if (!reason) return undefined;
  const message = `${model.model}: the pin did not hold; ${backend.name}: ${reason}`;
  return new ProxyError('pin_mismatch', message, [gate.describe(reason)]);
}
