// Opens the sockets that registry traffic uses, each to an address that the guard allows.
import { once } from 'node:events';
import { isIP, type Socket } from 'node:net';
import { forbiddenAddress, isThisMachine } from '../../core/upstream/address-guard.ts';
import { type Dialer, hostAndPort } from '../../core/upstream/dialer.ts';
import { startTls, transportError } from '../../core/upstream/open-socket.ts';
import { codeOf } from '../../core/util/errors.ts';
import { DeliveryError } from '../error.ts';
import { type HttpProxy, openTunnel } from './proxy.ts';

const LASTING = { passing: false };

export interface Route {
  dial: Dialer;
  proxy: HttpProxy | undefined;
}

export interface Destination {
  url: URL;
  /** False if a remote registry chose the URL, since it must not reach this machine's own ports, such as Ollama's. */
  mayBeLoopback: boolean;
}

/** The socket is destroyed when the signal aborts, even after it has connected. */
export async function connect({ dial, proxy }: Route, destination: Destination, signal: AbortSignal) {
  const { url, mayBeLoopback } = destination;
  const { host } = hostAndPort(url.href);
  const refusal = refuse(host, mayBeLoopback);
  if (refusal) throw refusal;
  const socket = await (proxy ? tunnel(dial, proxy, url, signal) : open(dial, destination, signal));
  const onLoopback = isThisMachine(proxy ? host : (socket.remoteAddress ?? ''));
  return { socket: await secure(socket, url, signal), onLoopback };
}

/** Turns an error of a socket, or of the HTTP on it, into one that a status may show. */
export function networkError(error: unknown): DeliveryError {
  if (error instanceof DeliveryError) return error;
  // undici's parser names its errors, and Node's gives them a code.
  if (error instanceof Error && (error.name === 'HTTPParserError' || codeOf(error)?.startsWith('HPE_')))
    return new DeliveryError('SourceError', 'its reply is not valid HTTP');
  const { message } = transportError(error instanceof AggregateError ? error.errors[0] : error);
  return new DeliveryError(message.startsWith('not dialled') ? 'AddressForbidden' : 'SourceUnreachable', message);
}

function refuse(host: string, mayBeLoopback: boolean): DeliveryError | undefined {
  const local = !mayBeLoopback && isThisMachine(host);
  const reason = local ? `${host} is a loopback address` : isIP(host) && forbiddenAddress(host);
  return reason ? new DeliveryError('AddressForbidden', `not dialled: ${reason}`) : undefined;
}

async function open(dial: Dialer, { url, mayBeLoopback }: Destination, signal: AbortSignal): Promise<Socket> {
  const socket = closedBy(signal, dial({ url: url.origin }));
  // Node reports each of a name's addresses before it connects to any.
  socket.on('lookup', (error: Error | null, ip: string) => {
    const refusal = error ? undefined : refuse(ip, mayBeLoopback);
    if (refusal) socket.destroy(refusal);
  });
  await once(socket, 'connect', { signal });
  return socket;
}

function closedBy<T extends Socket>(signal: AbortSignal, socket: T): T {
  signal.addEventListener('abort', () => socket.destroy());
  // Whoever waits on the socket listens too. Between two waits, an error must not end the process.
  return socket.on('error', () => {});
}

async function secure(socket: Socket, url: URL, signal: AbortSignal): Promise<Socket> {
  if (url.protocol !== 'https:') return socket;
  const host = hostAndPort(url.href).host.replace(/\.$/, '');
  const tls = closedBy(signal, startTls(socket, host));
  await once(tls, 'secureConnect', { signal }).catch((error: unknown) => {
    const code = codeOf(error);
    if (code === 'ERR_SSL_WRONG_VERSION_NUMBER' || code === 'ERR_SSL_PACKET_LENGTH_TOO_LONG') {
      const problem = 'it does not speak TLS: for plain HTTP, write http:// before it';
      throw new DeliveryError('SourceUnreachable', problem, LASTING);
    }
    if (!tls.authorizationError) throw error;
    const problem = code === 'ERR_TLS_CERT_ALTNAME_INVALID' ? `is not for ${host}` : `is not trusted (${code})`;
    throw new DeliveryError('SourceUnreachable', `its certificate ${problem}`, LASTING);
  });
  return tls;
}

async function tunnel(dial: Dialer, proxy: HttpProxy, target: URL, signal: AbortSignal): Promise<Socket> {
  const { url } = proxy;
  try {
    const socket = await secure(await open(dial, { url, mayBeLoopback: true }, signal), url, signal);
    await openTunnel(socket, proxy, target);
    return socket;
  } catch (cause) {
    const error = networkError(cause);
    throw new DeliveryError(error.reason, `the proxy: ${error.message}`, error.details);
  }
}
