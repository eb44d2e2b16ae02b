import { join, posix } from 'node:path';
import type { FileHashes } from '../../core/store/file-hashes.ts';
import type { Stamp } from '../../core/store/stamp.ts';
import { entryStampOf, isCurrent, mayBeLater, stampOf, wasMoved } from '../../core/store/stamp.ts';
import { codeOf, messageOf } from '../../core/util/errors.ts';
import { quoted } from '../../core/util/text.ts';
import { linkAt } from '../../delivery/files/file-store.ts';

const MAX_LINKS = 40;
/** A failed read may be the disk's passing trouble. */
const REREAD_MS = 10_000;

/** Where the gate finds what the server calls a path. */
export interface View {
  /** The server's `/`. */
  root: string;
  /** The server's working directory. */
  folder: string | undefined;
}

/** A file that a server has loaded, and every link and folder on the way to it. Once changed, it stays so. */
export class WatchedFile {
  /** As the server names it. */
  readonly path: string;
  readonly stamp: Stamp;
  hash: string | undefined;
  readonly #links: Stamp[] = [];
  /** Each lies in the one before it. */
  readonly #folders: [parent: Stamp, folder: Stamp][] = [];
  #changed: boolean;
  #failure: { message: string; at: number } | undefined;

  /** The server cannot have read the file before `since`. */
  constructor(path: string, { root, folder = '/' }: View, since = Number.POSITIVE_INFINITY) {
    this.path = path;
    this.stamp = this.#follow(root, path.startsWith('/') ? path : `${folder}/${path}`);
    const isLate = (stamp: Stamp) => mayBeLater(stamp, since);
    this.#changed =
      [this.stamp, ...this.#links].some(isLate) ||
      this.#folders.some(([parent, each]) => isLate(parent) && isLate(each) && each.ctimeNs !== each.mtimeNs);
  }

  /** Why the file cannot be hashed. */
  get unreadable(): string | undefined {
    if (this.#failure && performance.now() - this.#failure.at > REREAD_MS) this.#failure = undefined;
    return this.stamp.value
      ? this.#failure?.message
      : `the gate finds no ${quoted(this.path)} at ${quoted(this.stamp.path)}`;
  }

  /** A download ends before its link is made, so a file that is newer than its link has been replaced since. */
  get isNewerThanLink(): boolean {
    return this.#links.some(({ ctimeNs }, at) => at === this.#links.length - 1 && ctimeNs < this.stamp.ctimeNs);
  }

  hasChanged(): boolean {
    // With a folder moved away and back, no file shows that another stood in its place.
    this.#changed ||=
      !isCurrent(this.stamp) ||
      this.#links.some(({ path, value }) => entryStampOf(path).value !== value) ||
      this.#folders.some(([parent, each]) => wasMoved(each) && !isCurrent(parent));
    return this.#changed;
  }

  async read(hashes: FileHashes): Promise<void> {
    try {
      this.hash ??= await hashes.hash(this.stamp);
    } catch (error) {
      const message = `user ${process.geteuid?.()} cannot read ${quoted(this.path)} (${codeOf(error) ?? messageOf(error)})`;
      this.#failure = { message, at: performance.now() };
    }
  }

  /** Resolves the path as the server would, so that an absolute link stays within `root`. */
  #follow(root: string, path: string): Stamp {
    const parts = path.split('/');
    let at = '/';
    for (let part = parts.shift(); part !== undefined; part = parts.shift()) {
      const next = posix.join(at, part);
      const entry = entryStampOf(join(root, next));
      const target = entry.value && this.#links.length < MAX_LINKS ? linkAt(entry.path) : undefined;
      if (target !== undefined) {
        this.#links.push(entry);
        parts.unshift(...target.split('/'));
        if (target.startsWith('/')) at = '/';
        continue;
      }
      if (parts.length > 0 && next.length > at.length) this.#folders.push([stampOf(join(root, at)), entry]);
      at = next;
    }
    return stampOf(join(root, at));
  }
}
