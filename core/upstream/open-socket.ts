import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import type { SecureContext, TLSSocket } from 'node:tls';
import type { Tls } from '../table/access.ts';
import { formatDuration } from '../util/duration.ts';
import { codeOf } from '../util/errors.ts';
import { startReplyTimeout } from '../util/wait.ts';
import { type Dialer, hostAndPort, type ServerAddress } from './dialer.ts';
import { UpstreamError } from './error.ts';

const CONNECT_TIMEOUT_MS = 3000;

const CLOSED = 'connection closed';
const RESET = 'connection reset';

const CAUSES: Record<string, string> = {
  ECONNREFUSED: 'connection refused',
  ECONNRESET: RESET,
  EPIPE: CLOSED,
  UND_ERR_SOCKET: CLOSED,
  UND_ERR_RES_CONTENT_LENGTH_MISMATCH: CLOSED,
  UND_ERR_INFO: CLOSED,
  EHOSTUNREACH: 'no route to host',
  ENETUNREACH: 'no route to host',
  ETIMEDOUT: 'connection timed out',
  ENOTFOUND: 'its name has no address',
  EAI_AGAIN: 'its name could not be resolved',
  ENOENT: 'no such socket',
  ERR_SSL_WRONG_VERSION_NUMBER: 'it does not speak TLS',
};

/** Dials, with TLS for an https URL, and resolves once the socket can carry a request. */
export async function openSocket(dial: Dialer, address: ServerAddress): Promise<Socket> {
  let socket = dial(address);
  const timer = startReplyTimeout(
    () =>
      socket.destroy(new UpstreamError('unreachable', `no connection within ${formatDuration(CONNECT_TIMEOUT_MS)}`)),
    CONNECT_TIMEOUT_MS,
  );
  try {
    await once(socket, 'connect');
    if ('url' in address && address.url.startsWith('https:')) {
      const name = address.tls?.serverName ?? hostAndPort(address.url).host.replace(/\.$/, '');
      const secure = startTls(socket, name, address.tls);
      socket = secure;
      await once(secure, 'secureConnect').catch((error: unknown) => {
        throw secure.authorizationError ? untrusted(name, error) : error;
      });
    }
    return socket;
  } finally {
    clearTimeout(timer);
  }
}

/** Parsing a bundle costs more than a handshake. */
const contexts = new WeakMap<Tls, SecureContext>();

export function startTls(socket: Socket, host: string, settings?: Tls): TLSSocket {
  const tls = process.getBuiltinModule('node:tls');
  if (settings?.caBundle && !contexts.has(settings)) {
    contexts.set(settings, tls.createSecureContext({ ca: settings.caBundle, allowPartialTrustChain: true }));
  }
  const secureContext = settings && contexts.get(settings);
  return tls.connect({
    socket,
    host,
    secureContext,
    rejectUnauthorized: true,
    ...(!isIP(host) && { servername: host }),
  });
}

function untrusted(name: string, error: unknown): UpstreamError {
  const code = codeOf(error);
  const problem =
    code === 'ERR_TLS_CERT_ALTNAME_INVALID'
      ? `is not for ${name}: see tls.serverName`
      : `is not trusted (${code}): see tls.caBundle`;
  return new UpstreamError('certificate-untrusted', `its certificate ${problem}`);
}

/** Names a socket's error by its code alone: an HTTP parser's message can quote what it read. */
export function transportError(error: unknown): UpstreamError {
  if (error instanceof UpstreamError) return error;
  const code = codeOf(error);
  const fallback = code ? `connection failed (${code})` : 'its reply is not valid HTTP';
  const message = CAUSES[code ?? ''] ?? fallback;
  return new UpstreamError('unreachable', message, { cause: error, dropped: message === CLOSED || message === RESET });
}
