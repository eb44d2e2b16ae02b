import type { Descriptor } from '../../core/registry/manifest.ts';
import { removalCommand } from '../../core/table/delivery.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import { sum } from '../../core/util/sum.ts';
import { DeliveryError } from '../error.ts';
import { indexOf, ownedBy } from '../ollama/installed.ts';
import type { OllamaParts } from '../ollama/presence.ts';

/** Room for manifests, and the last block of each file. */
const SPARE_BYTES = 1024 * 1024;

export interface Reservation {
  /** The bytes that each blob still needs, by digest. */
  needed: Map<string, number>;
  since: number;
  release(): void;
}

/** The free space on one server's disk, which its downloads share. */
export class Room {
  readonly #parts: OllamaParts;
  readonly #reserved = new Set<Reservation>();

  constructor(parts: OllamaParts) {
    this.#parts = parts;
  }

  /** Throws unless these blobs fit beside the other downloads. */
  async reserve(blobs: readonly Descriptor[]): Promise<Reservation> {
    const needed = new Map(blobs.map(({ digest, size }) => [digest, size]));
    const free = (await this.#parts.store?.freeBytes()) ?? Number.POSITIVE_INFINITY;
    const all = new Map([...needed, ...[...this.#reserved].flatMap((other) => [...other.needed])]);
    const [own, total] = [sum(needed.values()), sum(all.values())];
    if (total + SPARE_BYTES > free) {
      const others = total > own ? `, other downloads ${formatBytes(total - own)},` : '';
      const message = `it needs ${formatBytes(own)}${others} and ${formatBytes(free)} is free`;
      throw await this.explain(new DeliveryError('DiskFull', message));
    }
    const reservation: Reservation = { needed, since: Date.now(), release: () => this.#reserved.delete(reservation) };
    this.#reserved.add(reservation);
    return reservation;
  }

  /** Adds advice to a DiskFull error: which files and models take room, and are of no use to any pin. */
  async explain(error: unknown, failed?: Reservation): Promise<unknown> {
    if (!(error instanceof DeliveryError) || error.reason !== 'DiskFull') return error;
    // A newer file may belong to a download that is under way.
    const before = Math.min(...[...this.#reserved].filter((each) => each !== failed).map(({ since }) => since));
    const partial = ((await this.#parts.store?.partialFiles()) ?? []).filter(({ modifiedAt }) => modifiedAt < before);
    const [file] = partial.sort((a, b) => b.size - a.size);
    const tags = await this.#parts.names.tags().catch(() => new Map());
    const kept = [...indexOf(tags).byOwner.keys()].flatMap((owner) => (owner ? ownedBy(owner, tags).kept : []));
    const [model] = kept.sort((a, b) => (b.bytes ?? 0) - (a.bytes ?? 0));
    const advice = [
      file?.size &&
        `unfinished uploads take ${formatBytes(sum(partial.map(({ size }) => size)))}: remove ${file.path}` +
          (partial.length > 1 ? ` and ${partial.length - 1} more like it` : ''),
      model && `a kept model takes ${formatBytes(model.bytes ?? 0)}: '${removalCommand(model)}' removes it`,
    ];
    return new DeliveryError('DiskFull', [error.message, ...advice].filter(Boolean).join('; '));
  }
}
