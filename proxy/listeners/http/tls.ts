import { readFile } from 'node:fs/promises';
import type { Server } from 'node:http';
import type { Socket } from 'node:net';
import type { SecureContext } from 'node:tls';
import { messageOf } from '../../../core/util/errors.ts';
import type { Followed } from '../../../core/util/follow.ts';
import { secretText } from '../../../core/util/secret-files.ts';

/** The first byte of a TLS handshake. No HTTP request begins with it. */
const HANDSHAKE = 0x16;
const FIRST_BYTES_MS = 30_000;

export function certificateFiles(certFile: string, keyFile: string): Followed<SecureContext> {
  async function read(): Promise<SecureContext> {
    try {
      const [cert, key] = await Promise.all(
        [certFile, keyFile].map(async (file) => secretText(await readFile(file), file)),
      );
      return process.getBuiltinModule('node:tls').createSecureContext({ cert, key });
    } catch (error) {
      throw new Error(`--tls-cert ${certFile} and --tls-key ${keyFile} must be a pair in PEM: ${messageOf(error)}`);
    }
  }
  return { files: () => [certFile, keyFile], read };
}

/** Makes one port accept both HTTPS and plain HTTP, so that the pod's probes and Service need no edit. */
export function acceptTls(server: Server, certificate: () => SecureContext): void {
  const { TLSSocket } = process.getBuiltinModule('node:tls');
  const listeners = server.listeners('connection') as ((socket: Socket) => void)[];
  const serve = (socket: Socket): void => {
    for (const listener of listeners) listener.call(server, socket);
  };
  server.removeAllListeners('connection').on('connection', (socket: Socket) => {
    const timer = setTimeout(() => socket.destroy(), FIRST_BYTES_MS).unref();
    socket.on('error', () => socket.destroy());
    socket.once('end', () => socket.bytesRead > 0 || socket.destroy());
    socket.once('data', (first: Buffer) => {
      clearTimeout(timer);
      socket.pause().unshift(first);
      const secure = first[0] === HANDSHAKE;
      serve(secure ? new TLSSocket(socket, { isServer: true, secureContext: certificate() }) : socket);
      if (!secure) socket.resume();
    });
  });
}
