// A server that is started with one model. The gate has to read the files that it loads.
import { posix } from 'node:path';
import { quoted } from '../../../../core/util/text.ts';
import { failed, type Resolved } from '../../../compile/resources.ts';
import type { Launch } from './launch.ts';
import { workingDirectory } from './program.ts';
import { isHidden } from './variables.ts';
import { addedMount, isShared, type ServerMount } from './volumes.ts';

const ADDED_CACHE = '/var/cache/modelpin';
/** Those that name the folder for downloads, in the order that llama-server asks. All but the first are for `-hf`. */
const CACHE_VARIABLES = ['LLAMA_CACHE', 'HF_HUB_CACHE', 'HUGGINGFACE_HUB_CACHE', 'HF_HOME'];
/** A mount that gives away a home folder. */
const IN_HOME = /^(?:.*(?=\/\.cache(?:\/|$))|\/root$|\/home\/[^/]+$)/;
const ADVICE = 'put it on a volume, such as an image volume or an emptyDir that an init container fills';

export interface ModelFiles {
  added?: ServerMount;
  variables?: Record<string, string>;
  warnings: string[];
}

export function modelFiles(launch: Launch, mounts: readonly ServerMount[]): Resolved<ModelFiles> {
  const { given, container } = launch;
  const warnings = (['projector', 'draft', 'template'] as const).flatMap((role) => {
    const cause = unreadable(given.get(role), launch, mounts);
    return cause ? `the gate cannot check the ${role}, as ${cause}` : [];
  });
  const model = given.get('model');
  // With a URL, the model's path is where the download goes.
  if (given.hasModel && (!model || given.get('hub'))) return { value: { ...cacheOf(launch, mounts), warnings } };
  const cause = unreadable(model, launch, mounts);
  if (cause) return failed('Unsupported', `the gate cannot check container ${container.name}'s model, as ${cause}`);
  return { value: { warnings } };
}

function unreadable(path: string | undefined, launch: Launch, mounts: readonly ServerMount[]): string | undefined {
  if (!path || isHidden(path)) return undefined;
  const folder = path.startsWith('/') ? '/' : workingDirectory(launch.container);
  if (!folder)
    return `${quoted(path)} is relative to a folder that the pod does not show: set workingDir, or give the whole path`;
  if (isShared(mounts, posix.resolve('/', folder, path))) return undefined;
  return `${quoted(path)} is on no volume that it can read: ${ADVICE}`;
}

/** Sees to it that what the server downloads is on a volume. */
function cacheOf(launch: Launch, mounts: readonly ServerMount[]): Omit<ModelFiles, 'warnings'> {
  const { given, values, container } = launch;
  const isHub = !given.get('url') && !given.get('docker');
  const name = CACHE_VARIABLES.slice(0, isHub ? undefined : 1).find((each) => values.get(each));
  const named = name && values.get(name);
  if (named) {
    if (isHidden(named) || !named.startsWith('/')) return {};
    const folder = posix.resolve(named, name === 'HF_HOME' ? 'hub' : '.');
    if (isShared(mounts, folder)) return {};
  } else {
    // The folder may be set where the pod does not show it, and moving it would have the model downloaded again.
    const mayBeSet = container.envFrom?.length || launch.start === undefined;
    if (mayBeSet && mounts.some(({ shared, readOnly, volume }) => shared && !readOnly && !volume.configMap)) return {};
    const caches = userCaches(launch, mounts);
    if (
      caches.some((cache) => isHidden(cache) || isShared(mounts, `${cache}/${isHub ? 'huggingface/hub' : 'llama.cpp'}`))
    )
      return {};
    // Where earlier builds kept the hub's files too.
    const earlier = caches.map((cache) => `${cache}/llama.cpp`).find((folder) => isShared(mounts, folder));
    if (earlier) return { variables: { LLAMA_CACHE: earlier } };
  }
  return { added: addedMount(ADDED_CACHE), variables: { LLAMA_CACHE: ADDED_CACHE } };
}

/** Without HOME, the runtime takes it from the image's list of users, which cannot be read from here. */
function userCaches({ values }: Launch, mounts: readonly ServerMount[]): string[] {
  const [cache, home] = [values.get('XDG_CACHE_HOME'), values.get('HOME')];
  if (cache) return [posix.resolve('/', cache)];
  const homes = home ? [home] : mounts.flatMap(({ mountPath }) => IN_HOME.exec(mountPath)?.[0] ?? []);
  return homes.map((each) => posix.resolve('/', each, '.cache'));
}
