// The gate's socket for `modelpin top`. No port serves this: the admin port is open to the cluster, and a mesh or a web
// page arrives by loopback. A socket is reached only by the gate's user, and in a pod by whoever may exec into it.

import { randomBytes } from 'node:crypto';
import { chmod, lstat, mkdir, readdir } from 'node:fs/promises';
import type { Socket } from 'node:net';
import { join } from 'node:path';
import { ACTIVITY_FOLDER, type Activity } from '../../core/pod/activity.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { removeIfStale, SocketListener } from '../../proxy/listeners/socket/listener.ts';

/** The process that an exec started can outlive its reader. It ends when its connection does. */
const IDLE_MS = 30_000;

/** A gate that cannot have the socket says so, and serves its callers all the same. */
export async function serveActivity(
  stateDir: string | undefined,
  log: Logger,
  describe: () => Promise<Activity>,
): Promise<SocketListener | undefined> {
  if (stateDir === undefined) return undefined;
  const folder = join(stateDir, ACTIVITY_FOLDER);
  // Gates may share a state folder, so each has a name of its own.
  const path = join(folder, randomBytes(4).toString('hex'));
  const listener = new SocketListener(path, (socket) => answer(socket, describe).catch(() => socket.destroy()));
  try {
    await makePrivate(folder);
    for (const name of await readdir(folder)) await removeIfStale(join(folder, name)).catch(() => {});
    await listener.open();
    return listener;
  } catch (error) {
    log.warn({ problem: messageOf(error) }, 'modelpin top cannot show this gate: give it another --state-dir');
    return undefined;
  }
}

/** The folder guards the socket, whose own mode depends on the umask. */
async function makePrivate(folder: string): Promise<void> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const found = await lstat(folder);
  if (!found.isDirectory() || found.uid !== process.getuid?.()) throw new Error(`${folder} is not this user's folder`);
  await chmod(folder, 0o700);
}

async function answer(socket: Socket, describe: () => Promise<Activity>): Promise<void> {
  socket.setTimeout(IDLE_MS, () => socket.destroy());
  for await (const _question of socket) {
    const line = `${JSON.stringify(await describe())}\n`;
    await new Promise((resolve) => socket.write(line, resolve));
  }
}
