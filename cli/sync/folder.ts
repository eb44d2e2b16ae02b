import { join } from 'node:path';
import { FileHashes } from '../../core/store/file-hashes.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import { sum } from '../../core/util/sum.ts';
import { DeliveryError } from '../../delivery/error.ts';
import { type FolderPin, type FolderSync, syncFolder } from '../../delivery/files/sync-folder.ts';
import type { RegistryClient } from '../../delivery/registry/client.ts';
import type { Progress } from '../progress.ts';
import { untilInterrupted } from './interrupt.ts';
import type { Outcome } from './outcomes.ts';

/** One pin's failure stops no other. Undefined if a signal ended it. */
export function syncPins(pins: readonly FolderPin[], folder: string, registry: RegistryClient) {
  return untilInterrupted(async (signal, bars) => {
    const hashes = new FileHashes();
    signal.addEventListener('abort', () => hashes.close());
    const outcomes: Outcome[] = [];
    try {
      for (const pin of pins) outcomes.push(await syncPin(pin, { folder, hashes, registry, signal }, bars));
      return outcomes;
    } finally {
      hashes.close();
    }
  });
}

async function syncPin(pin: FolderPin, sync: FolderSync, bars: Progress): Promise<Outcome> {
  const label = join(sync.folder, pin.name);
  const digest = short(pin.lock.digest);
  const received = new Map<string, number>();
  const sources = new Set<string>();
  let bytesTotal = 0;
  const show = (status: string) => bars.update(label, { status, bytesTotal, bytesDone: sum(received.values()) });
  show('checking');
  try {
    const changed = await syncFolder(pin, {
      ...sync,
      begins(bytes) {
        bytesTotal = bytes;
      },
      progress(blob, source, bytes) {
        received.set(blob.digest, bytes);
        if (bytes === blob.size) sources.add(source);
        show(`from ${source}`);
      },
      interrupted: (error) => error && show(`waiting (${error.reason})`),
    });
    const from = sources.size > 0 ? `, from ${[...sources].join(' and ')}` : '';
    return changed
      ? { label, state: 'synced', message: `is now at ${digest}${from}` }
      : { label, state: 'unchanged', message: `is at ${digest}` };
  } catch (error) {
    sync.signal.throwIfAborted();
    const reason = error instanceof DeliveryError ? ` (${error.reason})` : '';
    return { label, state: 'failed', message: `failed${reason}: ${messageOf(error)}` };
  } finally {
    bars.finish(label);
  }
}
