import { posix } from 'node:path';
import { ServerArguments } from '../../../../core/llama/arguments.ts';
import { PRESETS_FILE } from '../../../../core/llama/preset-options.ts';
import type { Resolved } from '../../../compile/resources.ts';
import type { Container } from '../../pod.ts';
import { probeWarnings, sharedClaim, unusedProxy } from '../conflicts.ts';
import { type GatedServer, type GateParts, STATE_MOUNT, type Subject, UPSTREAM_HOST, upstreamPort } from '../server.ts';
import { serverAddress } from './address.ts';
import { edited, type Launch, launchOf, withSettings } from './launch.ts';
import { type ModelFiles, modelFiles } from './model-files.ts';
import { isOfficialImage, programOf, workingDirectory } from './program.ts';
import { isRouter, routerStore, type Store } from './router.ts';
import { moveSwap, swapAddress } from './swap.ts';
import { VariableCopies } from './variables.ts';
import { gateMounts, SERVER_ROOT, type ServerMount, serverMounts } from './volumes.ts';

/** The gate answers these paths with no credentials. */
const PROBE_PATHS = ['/health', '/v1/health', '/'];

type Files = ModelFiles & { store?: Store };

/** For llama-server, by itself or under llama-swap. */
export function gateLlama(subject: Subject): Resolved<GatedServer> {
  const { container } = subject;
  const launch = launchOf(container);
  const isSwap = launch.name === 'llama-swap';
  const address = (isSwap ? swapAddress : serverAddress)(subject, launch);
  if (address.problem) return { problem: address.problem };
  const mounts = serverMounts(subject);
  const { value: files, problem } = findFiles(subject, launch, mounts);
  if (problem) return { problem };

  const { port, listen, warnings } = address.value;
  const { store, added } = files;
  const upstream = upstreamPort(subject, port);
  const presets = store && { presets: posix.join(store.folder, PRESETS_FILE) };
  const edit = isSwap
    ? moveSwap(launch, upstream)
    : withSettings(launch, { host: UPSTREAM_HOST, port: String(upstream), ...presets });
  return {
    value: {
      container,
      port,
      listen,
      upstreamPort: upstream,
      hasShell: isOfficialImage(container),
      changes: {
        ...edit,
        variables: { ...edit.variables, ...files.variables },
        volumes: added ? [{ name: added.name, emptyDir: {} }] : [],
        mounts: added ? [{ name: added.name, mountPath: added.mountPath }] : [],
        fsGroup: store?.fsGroup,
      },
      gate: gateParts(edited(container, edit), added ? [...mounts, added] : mounts, store),
      warnings: [...warnings, ...files.warnings, ...probeWarnings(launch.name, container, port, PROBE_PATHS)],
      conflicts: store ? [...sharedClaim(subject, store.mount), ...unusedProxy(launch.name, subject)] : [],
    },
  };
}

function findFiles(subject: Subject, launch: Launch, mounts: readonly ServerMount[]): Resolved<Files> {
  const annotated = subject.annotations['gate-store'];
  const unused = annotated && annotated !== 'none' ? ['annotation modelpin.dev/gate-store is only for a router'] : [];
  if (launch.name === 'llama-swap') {
    const hasVolume = mounts.some(({ shared, volume }) => shared && !volume.configMap);
    const bare =
      "llama-swap's models are on no volume, so the gate cannot check them, and serves none: put them on one";
    return { value: { warnings: hasVolume ? unused : [...unused, bare] } };
  }

  const router = isRouter(subject, launch);
  if (router) {
    const { value: store, problem } = routerStore(subject, launch, mounts);
    if (problem) return { problem };
    return { value: { store, warnings: store.warnings, ...(store.isAdded && { added: store.mount }) } };
  }
  const files = modelFiles(launch, mounts);
  files.value?.warnings.push(...unused);
  if (router === undefined)
    files.value?.warnings.push(
      "the pod does not show llama-server's model, and it is taken to have one: for a router, set annotation modelpin.dev/gate-store to a folder for its models, and otherwise to none",
    );
  return files;
}

/** `server` is the container as it will be. */
function gateParts(server: Container, mounts: readonly ServerMount[], store: Store | undefined): GateParts {
  const variables = new VariableCopies(server);
  const { name, start, args } = programOf(server);
  const isShown = name === 'llama-server' && start !== undefined;
  const secrets = new Set(new ServerArguments(args).positions('hubToken').flatMap((at) => [at - 1, at]));
  const commandLine = isShown
    ? [name, ...args.filter((_, at) => !secrets.has(at)).map((arg) => variables.rewrite(arg))]
    : undefined;
  return {
    flags: {
      protocol: 'LlamaServer',
      'server-root': SERVER_ROOT,
      'server-dir': workingDirectory(server),
      store: store && SERVER_ROOT + store.folder,
      'state-dir': STATE_MOUNT.mountPath,
    },
    origins: [],
    mounts: [...gateMounts(mounts, store?.mount, variables), STATE_MOUNT],
    commandLine,
    // Last, when every reference has been seen.
    ...variables.copy(isShown),
  };
}
