import { removalCommand } from '../../core/table/delivery.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Model, Target } from '../../core/table/table.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import { judgePin, short } from '../../core/upstream/pin.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import type { SyncResult } from '../../delivery/sync.ts';

export interface Outcome {
  /** The model, or its folder. */
  label: string;
  state: 'unchanged' | 'synced' | 'failed';
  message: string;
}

/** For each name of each pin. The server's list, read after the last change, has the last word. */
export function outcomesOf(models: readonly Model[], results: readonly SyncResult[], tags: Tags): Outcome[] {
  return models.flatMap(({ resource, targets, delivery }) =>
    targets.map((target) => {
      const { model } = target;
      const result = results.find(
        (each) => each.resource === resource && canonicalName(each.model) === canonicalName(model),
      );
      return { label: `${model} (${resource})`, ...judge(target, result, tags, delivery !== undefined) };
    }),
  );
}

/** A line for each model that is on the server only because delivery would not remove it. */
export function keptLines(results: readonly SyncResult[]): string[] {
  const lines = results.flatMap(({ model, kept = [] }) =>
    kept.map(
      (each) =>
        `kept: ${short(each.digest)} (${formatBytes(each.bytes ?? 0)}), which had the name ${model}; ` +
        `to remove it: ${removalCommand(each)}`,
    ),
  );
  return [...new Set(lines)];
}

function judge(
  { model, digests }: Target,
  result: SyncResult | undefined,
  tags: Tags,
  locked: boolean,
): Pick<Outcome, 'state' | 'message'> {
  if (result && result.state !== 'Converged') {
    const { reason, message } = result.error ?? { reason: result.state, message: 'the delivery did not end' };
    const advice = reason === 'Conflict' ? '; if they are for different servers, give --backend' : '';
    return { state: 'failed', message: `failed (${reason}): ${message}${advice}` };
  }
  const { listing, drift } = judgePin({ model, digests }, '', tags);
  if (drift) {
    const advice = locked
      ? ''
      : "; the pin has no delivery: copy it from 'modelpin pin --lock', run on a server that still has the digest";
    return { state: 'failed', message: `${drift.message}${advice}` };
  }
  if (!result?.changed) return { state: 'unchanged', message: `is at ${short(listing.digest)}` };
  const source = result.source && result.source !== 'store' ? `, from ${result.source}` : '';
  const warning = result.error && result.error.reason !== 'ModelReplaced' ? `; ${result.error.message}` : '';
  return { state: 'synced', message: `is now at ${short(listing.digest)}${source}${warning}` };
}
