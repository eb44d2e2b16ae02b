import { posix } from 'node:path';
import type { Container, Mount } from '../pod.ts';

/** With paths that can be compared. */
export function mountsOf({ volumeMounts }: Container): Mount[] {
  return (volumeMounts ?? []).map((mount) => ({ ...mount, mountPath: posix.resolve('/', mount.mountPath) }));
}

/** The innermost of the mounts at or above a path. */
export function mountAt<T extends Mount>(mounts: readonly T[], path: string): T | undefined {
  return mounts
    .filter(({ mountPath }) => contains(mountPath, path))
    .sort((one, other) => other.mountPath.length - one.mountPath.length)[0];
}

export function contains(folder: string, path: string): boolean {
  return `${path}/`.startsWith(`${folder}/`);
}
