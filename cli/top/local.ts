// The gates on this machine, by their sockets.

import { readdir } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { ACTIVITY_FOLDER } from '../../core/pod/activity.ts';
import { codeOf, messageOf } from '../../core/util/errors.ts';
import { userStateDir } from '../../core/util/state-dir.ts';
import { isStale } from '../../proxy/listeners/socket/listener.ts';
import type { FoundGate, GateFinder } from './gates.ts';

/** With no `stateDir`, it finds each gate of this user that was given none either. */
export function localGates(stateDir: string | undefined): GateFinder {
  const root = stateDir ?? userStateDir('');
  return {
    where: stateDir === undefined ? `with a state folder under ${root}` : `with the state folder ${root}`,
    hint: "run this as the gate's user, with the gate's --state-dir; a gate needs release 0.3 for it",
    intervalMs: 2000,
    async find() {
      const folders = stateDir === undefined ? await pathsIn(root) : [stateDir];
      const paths = (await Promise.all(folders.map((folder) => pathsIn(join(folder, ACTIVITY_FOLDER))))).flat();
      const found = await Promise.all(paths.map(async (path) => ((await isStale(path)) ? [] : gateAt(path))));
      return found.flat();
    },
    close: async () => {},
  };
}

function gateAt(path: string): FoundGate {
  return { id: path, pod: null, socket: path, connect: () => connect({ path }) };
}

async function pathsIn(folder: string): Promise<string[]> {
  try {
    return (await readdir(folder)).sort().map((name) => join(folder, name));
  } catch (error) {
    if (codeOf(error) === 'ENOENT' || codeOf(error) === 'ENOTDIR') return [];
    if (codeOf(error) === 'EACCES')
      throw new Error(`you may not read ${folder}: run this as the gate's user, or as root`);
    throw new Error(`cannot read ${folder}: ${messageOf(error)}`);
  }
}
