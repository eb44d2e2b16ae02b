// The gates in a cluster's pods. Their sockets are reached by exec, so the API server decides who may read them.

import { posix } from 'node:path';
import type { KubeConfig, V1Pod } from '@kubernetes/client-node';
import { ACTIVITY_FOLDER } from '../../core/pod/activity.ts';
import { GATE_LABEL, GATE_NAME } from '../../core/table/gate.ts';
import { createApi, hasStatus } from '../../operator/kube/api.ts';
import { Transport } from '../../operator/kube/transport.ts';
import { explain, listPods, where } from '../status/cluster-state.ts';
import { ExecError, exec } from './exec.ts';
import { type FoundGate, type GateFinder, GateProblem } from './gates.ts';

const STATE_FLAG = '--state-dir=';
const NO_SOCKET_EXIT = 66;
const TOO_OLD = 'the gate has no socket for top: restart its pod with release 0.3 or later';

/**
 * Runs in the gate's container, and joins its input and output to the socket in the folder that it is given. It loads
 * none of modelpin, as it counts toward the gate's memory limit.
 */
const RELAY = [
  'const folder = process.argv[1];',
  'const names = fs.existsSync(folder) ? fs.readdirSync(folder) : [];',
  // In a roll, two pods may have one volume. The kernel lists only the sockets that were bound in this pod.
  "const bound = fs.existsSync('/proc/net/unix') ? fs.readFileSync('/proc/net/unix', 'utf8') : '';",
  'const name = names.find((each) => bound.includes(path.join(folder, each) + os.EOL)) ?? names[0];',
  `if (!name) process.exit(${NO_SOCKET_EXIT});`,
  'const socket = net.connect(path.join(folder, name));',
  "socket.on('error', (error) => console.error(error.message));",
  "socket.on('close', (failed) => process.exit(Number(failed)));",
  'process.stdin.pipe(socket).pipe(process.stdout);',
].join(' ');

export function clusterGates(config: KubeConfig, namespace: string | null): GateFinder {
  const [api, transport] = [createApi(config), new Transport(config)];

  function gateIn(pod: V1Pod): FoundGate {
    const { namespace = '', name = '', labels } = pod.metadata ?? {};
    return {
      id: `${namespace}/${name}`,
      pod: { namespace, name, backend: labels?.[GATE_LABEL] ?? '' },
      socket: null,
      connect() {
        const command = ['node', '--eval', RELAY, socketFolderOf(pod)];
        const target = { namespace, pod: name, container: GATE_NAME, command };
        return exec(transport, api.server, target, (error) => problemOf(error, namespace));
      },
    };
  }

  return {
    where: where(namespace),
    hint: `${namespace ? 'try -A, or ' : ''}give --local for a gate on this machine`,
    intervalMs: 5000,
    async find() {
      const pods = await listPods(api, namespace, GATE_LABEL).catch((error: unknown) => {
        if (!hasStatus(error, 403)) throw new Error(explain(error, api, 'pods', namespace));
        throw new Error(`you may not list pods ${where(namespace)}: top needs the verb list on pods`);
      });
      return pods.map(gateIn);
    },
    async close() {
      await Promise.all([api.close(), transport.close()]);
    },
  };
}

/** Throws if the pod shows that there is no socket to ask. */
function socketFolderOf({ spec, status }: V1Pod): string {
  const container = spec?.initContainers?.find(({ name }) => name === GATE_NAME);
  if (!container) throw new GateProblem('NoGate', 'the pod has the label, but no gate: restart it');
  const stateDir = container.args?.find((word) => word.startsWith(STATE_FLAG))?.slice(STATE_FLAG.length);
  if (!stateDir) throw new GateProblem('TooOld', TOO_OLD);
  const { started, state } = status?.initContainerStatuses?.find(({ name }) => name === GATE_NAME) ?? {};
  if (started && state?.running) return posix.join(stateDir, ACTIVITY_FOLDER);
  if (state?.terminated) throw new GateProblem('Unreachable', `the gate has exited with ${state.terminated.exitCode}`);
  const reason = state?.waiting?.reason;
  throw new GateProblem('Starting', `the gate has not started${reason ? `: ${reason}` : ''}`);
}

function problemOf(error: Error, namespace: string): Error {
  if (error instanceof ExecError && error.exitCode === NO_SOCKET_EXIT) return new GateProblem('TooOld', TOO_OLD);
  if (!hasStatus(error, 403)) return error;
  // An admission policy may refuse too, so the API server's own words follow.
  const needs = `top needs the verbs get and create on pods/exec in namespace ${namespace}`;
  return new GateProblem('Forbidden', `${needs}: ${error.message}`);
}
