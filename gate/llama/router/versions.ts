import { readFileSync } from 'node:fs';
import type { ModelHeader } from '../../../core/llama/header.ts';
import { capabilitiesOf } from '../../../core/llama/header.ts';
import type { Lock, Role } from '../../../core/llama/lock.ts';
import { filesOf } from '../../../core/llama/lock.ts';
import type { Target } from '../../../core/table/schema.ts';
import { messageOf } from '../../../core/util/errors.ts';
import { clip } from '../../../core/util/text.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import type { FileStore } from '../../../delivery/files/file-store.ts';
import type { Accepted } from '../../server.ts';
import { allows } from '../../server.ts';
import type { FactCache } from '../fact-cache.ts';
import type { ServedModel } from '../served-model.ts';

/** A model whose files have been hashed. */
export type Version = ServedModel & { lock: Lock; header: ModelHeader };

/** The versions of one name that are on disk and have passed a trial. */
export class Versions {
  /** The digest of the one that has the name. */
  current: string | undefined;
  readonly #name: string;
  readonly #files: FileStore;
  readonly #facts: FactCache;
  readonly #known = new Map<string, Version>();

  constructor(name: string, files: FileStore, facts: FactCache) {
    this.#name = name;
    this.#files = files;
    this.#facts = facts;
  }

  /** Undefined unless its files are unchanged since they were hashed. */
  whole(digest: string): Version | undefined {
    const version = this.#known.get(digest);
    try {
      return version && this.#files.holds(this.#name, version.lock) ? version : undefined;
    } catch {
      // The next pass reports it.
      return undefined;
    }
  }

  /** The current one if it will do. Another may have to: a sidecar's table and the gate's change at different moments. */
  for({ digests }: Target, accepted: Accepted): Version | undefined {
    const own = this.current === undefined || digests?.includes(this.current) === false ? [] : [this.current];
    for (const digest of [...own, ...(digests ?? [])]) {
      const version = allows(accepted, digest) && this.whole(digest);
      if (version) return version;
    }
    return undefined;
  }

  /** Hashes those with these digests, so that they can answer while another is on its way. */
  async observe(digests: readonly string[]): Promise<void> {
    this.current = this.#files.current(this.#name);
    const tried = this.#files.tried(this.#name).filter(({ digest }) => digests.includes(digest));
    for (const digest of this.#known.keys())
      if (!tried.some((lock) => lock.digest === digest)) this.#known.delete(digest);
    for (const lock of tried) {
      if ((await this.verify(lock)) && !this.#known.has(lock.digest))
        this.#known.set(lock.digest, await this.describe(lock));
    }
  }

  async verify({ files }: Lock): Promise<boolean> {
    return (await Promise.all(files.map((file) => this.#files.blobs.verify(file)))).every(Boolean);
  }

  /** By its files alone. */
  async describe(lock: Lock): Promise<Version> {
    const stamps = (role: Role) => filesOf(lock, role).map(({ digest }) => this.#files.blobs.stamp(digest));
    // A router hangs on a file that is no model.
    const header = await this.#facts.header(stamps('weights')).catch((error: unknown) => {
      throw new DeliveryError('TrialFailed', `its weights cannot be read as GGUF: ${clip(messageOf(error))}`);
    });
    if (header.leastBytes > (stamps('weights')[0]?.size ?? 0))
      throw new DeliveryError('TrialFailed', 'its weights are cut off');
    const [own] = stamps('template');
    const template = own ? readFileSync(own.path, 'utf8') : (header.template ?? '');
    const capabilities = capabilitiesOf(header, stamps('projector').length > 0 ? ['vision'] : [], template);
    return { lock, header, capabilities, window: header.trainedTokens, template };
  }

  promote(version: Version): void {
    const { digest } = version.lock;
    this.#files.makeCurrent(this.#name, digest);
    this.#known.set(digest, version);
    this.current = digest;
  }
}

/** Only a process tells exactly what its template and its projector can do. */
export function learnFrom(version: Version, { capabilities, window, template }: ServedModel): Version {
  return Object.assign(version, { capabilities, window, template });
}
