// The gate sees the server's volumes under one folder, at the paths that the server has them at.
import type { V1VolumeMount } from '@kubernetes/client-node';
import type { Mount, Volume } from '../../pod.ts';
import { contains, mountAt, mountsOf } from '../mounts.ts';
import type { Subject } from '../server.ts';
import type { VariableCopies } from './variables.ts';

export const SERVER_ROOT = '/var/lib/modelpin/server';

const NEVER_MODELS = /^\/(?:dev|proc|sys|run|var\/run)(?:\/|$)/;
/** CSI drivers that hand out credentials. */
const CREDENTIAL_DRIVER = /secret|spiffe|cert-manager/;

export interface ServerMount extends Mount {
  /** Empty for a StatefulSet's claim, which its template does not list. */
  volume: Partial<Volume>;
  /** It may hold a model or a template, so the gate mounts it too. */
  shared: boolean;
}

/** An emptyDir that injection gives the server, for files that would be on no volume. */
export function addedMount(mountPath: string): ServerMount {
  return { name: 'modelpin-models', mountPath, volume: { emptyDir: {} }, shared: true };
}

export function serverMounts({ pod, container }: Subject): ServerMount[] {
  const volumes = new Map(pod.spec.volumes?.map((volume) => [volume.name, volume]));
  return mountsOf(container).map((mount) => {
    const volume: Partial<Volume> = volumes.get(mount.name) ?? {};
    const { secret, projected, downwardAPI, csi } = volume;
    const isPrivate = secret ?? projected ?? downwardAPI ?? CREDENTIAL_DRIVER.test(csi?.driver ?? '');
    return { ...mount, volume, shared: !isPrivate && !NEVER_MODELS.test(mount.mountPath) };
  });
}

export function isShared(mounts: readonly ServerMount[], path: string): boolean {
  return Boolean(mountAt(mounts, path)?.shared);
}

/** `store` is the one that the gate writes to. */
export function gateMounts(
  mounts: readonly ServerMount[],
  store: ServerMount | undefined,
  variables: VariableCopies,
): V1VolumeMount[] {
  const shared = mounts.filter((mount) => mount.shared);
  return shared.map((mount) => {
    const { name, mountPath, subPath, subPathExpr, readOnly, mountPropagation = 'None' } = mount;
    // The gate starts first, and the runtime cannot make a mount point in a read-only mount. If the server's is
    // read-only too, the mount point is there already.
    const needsMountPoint =
      !readOnly && shared.some((other) => other !== mount && contains(mountPath, other.mountPath));
    return {
      name,
      mountPath: SERVER_ROOT + mountPath,
      ...(mount !== store && !needsMountPoint && { readOnly: true }),
      ...(subPath && { subPath }),
      ...(subPathExpr && { subPathExpr: variables.rewrite(subPathExpr) }),
      ...(mountPropagation !== 'None' && { mountPropagation: 'HostToContainer' }),
    };
  });
}
