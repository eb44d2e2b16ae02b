// Whether a file has changed, told without reading it. The calls are synchronous: each takes microseconds, a tenth of
// a trip through the thread pool, and every answer needs a dozen.
import { type BigIntStats, lstatSync, statSync } from 'node:fs';

/** Linux stamps files from a clock that ticks every few milliseconds. Some file systems keep whole seconds. */
const TICK_MS = { fine: 20, coarse: 2000 };

export interface Stamp {
  path: string;
  /** Inode, size, mtime and ctime. No writer can set the ctime back. Empty if the file cannot be seen. */
  value: string;
  ctimeNs: bigint;
  mtimeNs: bigint;
  size: number;
}

export function stampOf(path: string): Stamp {
  try {
    const entry = lstatSync(path, { bigint: true, throwIfNoEntry: false });
    if (!entry) return absent(path);
    const file = entry.isSymbolicLink() ? statSync(path, { bigint: true }) : entry;
    const value = file === entry ? describe(file) : `${describe(entry)} ${describe(file)}`;
    return { path, value, ctimeNs: file.ctimeNs, mtimeNs: file.mtimeNs, size: Number(file.size) };
  } catch {
    return absent(path);
  }
}

/** Of a link itself, and not of what it leads to. */
export function entryStampOf(path: string): Stamp {
  try {
    const entry = lstatSync(path, { bigint: true });
    return { path, value: describe(entry), ctimeNs: entry.ctimeNs, mtimeNs: entry.mtimeNs, size: Number(entry.size) };
  } catch {
    return absent(path);
  }
}

function absent(path: string): Stamp {
  return { path, value: '', ctimeNs: 0n, mtimeNs: 0n, size: 0 };
}

export function isCurrent({ path, value }: Stamp): boolean {
  return stampOf(path).value === value;
}

/** For how much longer another write could leave the same stamp, by falling in the same tick. */
export function ambiguousMs({ ctimeNs }: Stamp, now = Date.now()): number {
  const tick = isCoarse(ctimeNs) ? TICK_MS.coarse : TICK_MS.fine;
  return Math.max(0, tick - Math.abs(now - Number(ctimeNs / 1_000_000n)));
}

/** Whether the file may have changed after this time. */
export function mayBeLater({ ctimeNs }: Stamp, time: number): boolean {
  return Number(ctimeNs / 1_000_000n) + (isCoarse(ctimeNs) ? TICK_MS.coarse : 0) > time;
}

function isCoarse(timeNs: bigint): boolean {
  return timeNs % 1_000_000_000n === 0n;
}

/** A new entry sets both of a folder's times. Renaming the folder itself sets only its ctime. */
export function wasMoved(folder: Stamp, now = stampOf(folder.path)): boolean {
  return now.value !== folder.value && now.ctimeNs !== now.mtimeNs;
}

function describe({ ino, size, mtimeNs, ctimeNs }: BigIntStats): string {
  return `${ino}:${size}:${mtimeNs}:${ctimeNs}`;
}
