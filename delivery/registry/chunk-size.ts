const KIB = 1024;
const MIB = 1024 * KIB;
/** Some registries keep chunks as the parts of an S3 upload, which must have 5 MiB. */
const FIRST_BYTES = 8 * MIB;
const MIN_BYTES = 64 * KIB;
/** A chunk stays in memory until the registry has confirmed it. */
export const MAX_CHUNK_BYTES = 32 * MIB;
/** Twice a request that took this long is still well within the 60 s that zot and Traefik allow. */
const QUICK_MS = 10_000;
/** After this many sound requests, a broken one is taken for an accident and not for a limit. */
const FORGIVEN_AFTER = 32;

/** Finds how much a registry, and whatever stands before it, takes in one request. */
export class ChunkSize {
  bytes = FIRST_BYTES;
  /** The registry takes no chunks at all, as Google's does not. */
  refused = false;
  #floor = MIN_BYTES;
  #limit = MAX_CHUNK_BYTES;
  #soundToGo = 0;

  /** The registry's own minimum. */
  atLeast(bytes: number): void {
    this.#floor = Math.min(Math.max(bytes, MIN_BYTES), MAX_CHUNK_BYTES);
    this.bytes = Math.max(this.bytes, this.#floor);
  }

  accepted(bytes: number, tookMs: number): void {
    if (bytes < this.bytes || --this.#soundToGo > 0 || tookMs >= QUICK_MS) return;
    this.bytes = Math.max(this.#floor, Math.min(2 * this.bytes, this.#limit));
  }

  /** A request of this size was refused, or broke though the registry is up. False if chunks cannot be any smaller. */
  shrink(bytes: number): boolean {
    if (bytes <= this.#floor) return false;
    // A power of two, as limits usually are.
    this.bytes = Math.max(this.#floor, 2 ** Math.ceil(Math.log2(bytes) - 1));
    this.#soundToGo = FORGIVEN_AFTER;
    return true;
  }

  /** Chunks never grow beyond their present size again. */
  keep(): void {
    this.#limit = this.bytes;
  }
}
