// Why this process cannot read a file that Ollama can, and what to do about it.
import { lstatSync, readlinkSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import { codeOf, messageOf } from '../util/errors.ts';

export const OR_NO_STORE = 'or do without hashes (no --store; in a pod, the annotation modelpin.dev/gate-store: none)';

export function explainUnreadable(path: string, error?: unknown): string {
  try {
    const entry = lstatSync(path, { throwIfNoEntry: false });
    if (!entry) {
      const folder = dirname(path);
      return lstatSync(folder, { throwIfNoEntry: false })?.isSymbolicLink() && !isThere(folder)
        ? explainUnreadable(folder)
        : `${path} is missing`;
    }
    if (entry.isSymbolicLink() && !isThere(path)) {
      const target = readlinkSync(path);
      return `${path} is a link to ${target}, which modelpin cannot see: put the file in the link's place, ${OR_NO_STORE}`;
    }
    if (codeOf(error) !== 'EACCES') return `${path} cannot be read (${codeOf(error) ?? messageOf(error)})`;
    const { uid, mode } = statSync(path);
    return (
      `${path} has the owner ${uid} and mode ${(mode & 0o777).toString(8)}, so user ${process.geteuid?.()} cannot ` +
      "read it: run 'chmod a+rX' on it, or run modelpin as its owner"
    );
  } catch (cause) {
    // A folder on the way is closed.
    return dirname(path) === path ? messageOf(cause) : explainUnreadable(dirname(path), cause);
  }
}

function isThere(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false }) !== undefined;
}
