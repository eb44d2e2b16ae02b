// A server that is started with no model. The gate keeps the models in a folder, and writes their presets there.

import { posix } from 'node:path';
import type { Setting } from '../../../../core/llama/arguments.ts';
import { PRESETS_FILE } from '../../../../core/llama/preset-options.ts';
import { quoted } from '../../../../core/util/text.ts';
import { failed, type Resolved } from '../../../compile/resources.ts';
import { IMAGE_USER } from '../../container.ts';
import { mountAt } from '../mounts.ts';
import { type Subject, userOf } from '../server.ts';
import { type Launch, spellingOf } from './launch.ts';
import { workingDirectory } from './program.ts';
import { isHidden } from './variables.ts';
import { addedMount, type ServerMount } from './volumes.ts';

const ADDED_STORE = '/var/lib/modelpin/models';
const ANNOTATION = 'annotation modelpin.dev/gate-store';
/** Mounted for another purpose than models. */
const NEVER_A_STORE = /^\/(?:tmp$|(?:etc|usr|lib|lib64|bin|var\/log)(?:\/|$))/;

const IN_LOCK = "lock it with the model, by 'modelpin pin --weights'";
const IN_OPTIONS = "set it in the backend's presetOptions";
/** A flag beats every preset. A variable counts where a preset is silent, so it matters only for a file. */
const FOR_PRESETS: [Setting, byVariable: boolean, advice: string][] = [
  ['window', false, "each pin's context.tokens sets it"],
  ['parallel', false, IN_OPTIONS],
  ['pooling', false, IN_OPTIONS],
  ['alias', false, 'each pin names its model'],
  ['overrides', false, 'a pinned model is served as its file has it'],
  ['controlVector', false, 'a lock cannot hold one'],
  ['adapter', false, IN_LOCK],
  ['projector', true, IN_LOCK],
  ['projectorUrl', true, IN_LOCK],
  ['draft', true, IN_LOCK],
  ['template', true, IN_LOCK],
];
const GATES_SWITCH = /^(?:--(?:embeddings?|rerank(?:ing)?|kv[-_]unified|context[-_]shift)|-kvu)$/;

export interface Store {
  /** In the server's container. */
  folder: string;
  mount: ServerMount;
  /** The server had no volume for it. */
  isAdded: boolean;
  fsGroup: number | undefined;
  warnings: string[];
}

/** Undefined if the pod shows no model, but may give one where it cannot be seen. */
export function isRouter({ annotations }: Subject, { given, container, named, start }: Launch): boolean | undefined {
  if (given.hasModel) return false;
  if (annotations['gate-store']) return annotations['gate-store'] !== 'none';
  if (given.get('modelsDir') || given.get('presets')) return true;
  return named && start !== undefined && !container.envFrom?.length ? true : undefined;
}

export function routerStore(subject: Subject, launch: Launch, mounts: readonly ServerMount[]): Resolved<Store> {
  const cause = overridesPresets(launch);
  if (cause) return failed('Unsupported', `container ${launch.container.name} ${cause}`);
  const { value: place, problem } = chooseFolder(subject, launch, mounts);
  if (problem) return { problem };
  const { folder, mount, isAdded } = place;

  const file = posix.join(folder, PRESETS_FILE);
  const own = launch.given.get('presets');
  const isCovered = !isAdded && mountAt(mounts, file) !== mount;
  if (isCovered || (own && pathOf(own, launch) !== file)) {
    return failed(
      'Unsupported',
      `the gate writes a router's presets, so those in ${quoted(own ?? file)} would be lost: pin each model, move its settings to presetOptions, and take the file and --models-preset out of the pod`,
    );
  }

  const { volume } = mount;
  const { runAsUser } = userOf(subject);
  const isWritable = volume.emptyDir || runAsUser;
  const hasGroup = (subject.pod.spec.securityContext?.fsGroup ?? undefined) !== undefined;
  const warnings = [
    own && `the gate writes ${file}, and does not start if the file is yours: move its settings to presetOptions`,
    isAdded &&
      `the router has no volume for its models, so each new pod downloads them again: mount one, and name it in ${ANNOTATION}`,
    !isWritable &&
      (volume.hostPath ?? volume.nfs) &&
      `the gate writes to ${folder} as user ${IMAGE_USER}, and fsGroup does not change a hostPath or NFS volume: let that user write there`,
  ].filter((warning) => typeof warning === 'string');
  return { value: { ...place, fsGroup: isWritable || hasGroup ? undefined : IMAGE_USER, warnings } };
}

function overridesPresets(launch: Launch): string | undefined {
  const says = (name: string, advice: string) =>
    `gives its router ${name}, which would hold for every model, whatever its pin says: remove it; ${advice}`;
  for (const [setting, byVariable, advice] of FOR_PRESETS) {
    const spelling = spellingOf(launch, setting);
    if (spelling && (byVariable || spelling.startsWith('-'))) return says(spelling, advice);
  }
  const flag = launch.args.find((arg) => GATES_SWITCH.test(arg));
  return flag && says(flag, 'the gate sets that for each model');
}

function chooseFolder(
  { annotations, container }: Subject,
  launch: Launch,
  mounts: readonly ServerMount[],
): Resolved<Pick<Store, 'folder' | 'mount' | 'isAdded'>> {
  const at = (folder: string | undefined) => {
    const mount = folder ? mountAt(mounts, folder) : undefined;
    return folder && mount && canWrite(mount) ? { value: { folder, mount, isAdded: false } } : undefined;
  };
  const annotated = annotations['gate-store'] && posix.resolve(annotations['gate-store']);
  if (annotated) {
    const cause = `container ${container.name} has no volume that can be written at or above ${annotated}`;
    return at(annotated) ?? failed('Ambiguous', `${cause}: mount one, or correct ${ANNOTATION}`);
  }
  const presets = pathOf(launch.given.get('presets'), launch);
  const given = at(pathOf(launch.given.get('modelsDir'), launch)) ?? at(presets && posix.dirname(presets));
  if (given) return given;

  const [only, ...others] = mounts.filter(mayBeStore).map(({ mountPath }) => mountPath);
  if (others.length > 0) {
    const paths = [only, ...others].slice(0, 10).join(' or ');
    return failed('Ambiguous', `the pod does not show where the router's models go: set ${ANNOTATION} to ${paths}`);
  }
  return at(only) ?? { value: { folder: ADDED_STORE, mount: addedMount(ADDED_STORE), isAdded: true } };
}

/** Undefined if the pod does not show it. */
function pathOf(written: string | undefined, { container }: Launch): string | undefined {
  const folder = written?.startsWith('/') ? '/' : workingDirectory(container);
  return written && folder && !isHidden(written) ? posix.resolve('/', folder, written) : undefined;
}

/** Whether the server's own mount is read-only does not matter. */
function canWrite({ shared, volume }: ServerMount): boolean {
  const { configMap, image, persistentVolumeClaim, nfs, csi } = volume;
  return shared && !configMap && !image && !(persistentVolumeClaim ?? nfs ?? csi)?.readOnly;
}

/** With nothing that points to it, a node's folder that is only read is more likely to hold drivers. */
function mayBeStore(mount: ServerMount): boolean {
  const { volume, readOnly, mountPath } = mount;
  const isOther = NEVER_A_STORE.test(mountPath) || volume.emptyDir?.medium || (volume.hostPath && readOnly);
  return canWrite(mount) && !isOther;
}
