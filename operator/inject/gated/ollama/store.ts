import { posix } from 'node:path';
import type { V1EnvVar, V1VolumeMount } from '@kubernetes/client-node';
import { failed, type Resolved } from '../../../compile/resources.ts';
import { commandLine, variable } from '../../command.ts';
import { isOllamaImage } from '../../ollama.ts';
import type { Container, Mount } from '../../pod.ts';
import { contains, mountAt, mountsOf } from '../mounts.ts';
import type { userOf } from '../server.ts';
import { literal } from './settings.ts';

const MOUNT_PATH = '/var/lib/modelpin/store';
const ADVICE = 'set annotation modelpin.dev/gate-store to the path of the models folder, or to none';
/** A mount that gives away a home folder. */
const IN_HOME = /^(.*)\/\.ollama(?:\/models)?$|^(\/home\/[^/]+)$/;
const STORE_FOLDERS = ['blobs', 'manifests', 'manifests-v2'];
const NEVER_A_STORE = /^\/(?:tmp$|(?:dev|run|var\/run)\/)/;

interface Ollama {
  container: Container;
  user: ReturnType<typeof userOf>;
}

/** How the gate reads Ollama's models. */
export interface StoreMount {
  /** In the gate's container. */
  path: string;
  mount: V1VolumeMount;
  /** The variables that the mount's `subPathExpr` refers to. */
  env: V1EnvVar[];
}

/** Undefined if the models are on no volume, where no other container can read them. */
export function findStore(server: Ollama, annotation: string | undefined): Resolved<StoreMount | undefined> {
  if (annotation === 'none') return { value: undefined };
  const { container } = server;
  const mounts = mountsOf(container);
  const { folder, certain } = annotation
    ? { folder: posix.resolve(annotation), certain: true }
    : locate(server, mounts);

  const mount = folder ? mountAt(mounts, folder) : undefined;
  const holdsPart = ({ mountPath }: Mount) => STORE_FOLDERS.some((part) => contains(`${folder}/${part}`, mountPath));
  if (folder && mounts.some(holdsPart)) {
    return failed(
      'Ambiguous',
      `${folder} is made of several mounts, and the gate can follow only one: mount it whole, or set annotation modelpin.dev/gate-store to none`,
    );
  }
  if (folder && mount) return share(server, mount, posix.relative(mount.mountPath, folder));
  if (annotation)
    return failed('Ambiguous', `container ${container.name} has no volume at or above ${folder}: ${ADVICE}`);
  if (certain || mounts.every(({ mountPath, readOnly }) => readOnly || NEVER_A_STORE.test(mountPath)))
    return { value: undefined };
  return failed('Ambiguous', `the pod does not show where container ${container.name} keeps its models: ${ADVICE}`);
}

/** Ollama takes OLLAMA_MODELS, else .ollama/models in its home. The image and `envFrom` can set either unseen. */
function locate(server: Ollama, mounts: Mount[]): { folder?: string; certain: boolean } {
  const { container } = server;
  const [models, home] = [literal(container, 'OLLAMA_MODELS'), literal(container, 'HOME')];
  if (models === undefined || /\b(?:OLLAMA_MODELS|HOME)=/.test(commandLine(container))) return { certain: false };
  if (models) return models.startsWith('/') ? { folder: posix.resolve(models), certain: true } : { certain: false };
  if (home === undefined) return { certain: false };

  const [only, another] = home ? [home] : homes(server, mounts);
  if (only === undefined || another !== undefined) return { certain: false };
  const certain = isOllamaImage(container.image ?? '') && !container.envFrom?.length;
  return { folder: posix.resolve('/', only, '.ollama/models'), certain };
}

/** Without HOME, the runtime takes it from the image's list of users, which cannot be read from here. */
function homes(server: Ollama, mounts: Mount[]): string[] {
  if (isRoot(server)) return ['/root'];
  const found = mounts.flatMap(({ mountPath }) => {
    const [, above, home = above] = IN_HOME.exec(mountPath) ?? [];
    return home === undefined || (home === '/root' && server.user.runAsUser) ? [] : [home];
  });
  return [...new Set(found)];
}

function share(server: Ollama, { name, subPath, subPathExpr }: Mount, below: string): Resolved<StoreMount> {
  // The gate is never root, so it mounts the models folder itself, past any parent that only root may enter. For
  // another user it must not: the kubelet would make a missing folder, as root, and Ollama could not write to it.
  const direct = isRoot(server);
  const inVolume = posix.join(subPathExpr || subPath || '.', direct ? below : '.');
  const mount = {
    name,
    mountPath: MOUNT_PATH,
    readOnly: true,
    ...(inVolume !== '.' && { [subPathExpr ? 'subPathExpr' : 'subPath']: inVolume }),
  };

  const env: V1EnvVar[] = [];
  for (const reference of new Set(subPathExpr?.slice(0, 4096).match(/(?<=\$\()[^)]+/g))) {
    const entry = variable(server.container, reference);
    if (entry?.valueFrom) env.push({ name: reference, valueFrom: entry.valueFrom });
    else if (entry?.value && !entry.value.includes('$(')) env.push({ name: reference, value: entry.value });
    else {
      return failed(
        'Ambiguous',
        `the subPathExpr of volume ${name} has a variable that the gate cannot copy: give it its own value in env, or set annotation modelpin.dev/gate-store to none`,
      );
    }
  }
  return { value: { path: posix.join(MOUNT_PATH, direct ? '.' : below), mount, env } };
}

/** Ollama's own image runs as root. */
function isRoot({ container, user: { runAsUser, runAsNonRoot } }: Ollama): boolean {
  return runAsUser === undefined ? !runAsNonRoot && isOllamaImage(container.image ?? '') : runAsUser === 0;
}
