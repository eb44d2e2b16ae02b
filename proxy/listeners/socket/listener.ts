import { once } from 'node:events';
import { lstat, unlink } from 'node:fs/promises';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { dirname } from 'node:path';
import { SOCKET_DIRECTORY } from '../../../core/table/table.ts';
import { codeOf, messageOf } from '../../../core/util/errors.ts';

/** The kernel would cut a longer path, and the socket would appear under another name. */
const MAX_PATH_BYTES = 107;

/** Listens on a Unix socket. The file's permissions decide who may call. */
export class SocketListener {
  readonly #path: string;
  readonly #server: Server;
  readonly #sockets = new Set<Socket>();

  constructor(path: string, serve: (socket: Socket) => unknown) {
    this.#path = path;
    this.#server = createServer({ allowHalfOpen: true }, (socket) => {
      this.#sockets.add(socket);
      socket.once('close', () => this.#sockets.delete(socket));
      serve(socket);
    });
  }

  async open(): Promise<void> {
    const path = this.#path;
    // Only the pod's own containers can reach that folder, and they may each run as another user.
    const open = dirname(path) === SOCKET_DIRECTORY;
    try {
      if (Buffer.byteLength(path) > MAX_PATH_BYTES) throw new Error(`the path is over ${MAX_PATH_BYTES} bytes`);
      await removeIfStale(path);
      await once(this.#server.listen({ path, readableAll: open, writableAll: open }), 'listening');
    } catch (error) {
      throw new Error(
        `cannot listen on ${path}: ${codeOf(error) === 'EADDRINUSE' ? 'it is in use' : messageOf(error)}`,
      );
    }
  }

  stopAccepting(): void {
    this.#server.close();
  }

  close(): void {
    this.stopAccepting();
    for (const socket of this.#sockets) socket.destroy();
  }
}

/** A killed process leaves its socket's file behind. Any other file, or a socket that answers, is not ours to remove. */
export async function removeIfStale(path: string): Promise<void> {
  if (await isStale(path)) await unlink(path);
}

export async function isStale(path: string): Promise<boolean> {
  if (!(await lstat(path).catch(() => undefined))?.isSocket()) return false;
  const probe = connect({ path });
  const failure: unknown = await once(probe, 'connect').catch((error: unknown) => error);
  probe.destroy();
  return codeOf(failure) === 'ECONNREFUSED';
}
