// The HTTP proxy that registry traffic may go through, and its login.

import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import type { Socket } from 'node:net';
import { unescape as decode } from 'node:querystring';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import type { Followed } from '../../core/util/follow.ts';
import { secretFile } from '../../core/util/secret-files.ts';
import { decodeText } from '../../core/util/text.ts';
import { DeliveryError } from '../error.ts';
import { isPassingStatus } from '../sources/source.ts';

export interface HttpProxy {
  url: URL;
  /** `USER:PASSWORD`, asked for at each new connection. It wins over a login in the URL. */
  login?: (() => string | undefined) | undefined;
}

/** Throws in words that never quote the URL, which may hold a password. */
export function parseProxy(text: string): URL {
  const url = URL.parse(text.includes('://') ? text : `http://${text}`);
  if (url && /^https?:$/.test(url.protocol) && url.pathname === '/') return url;
  throw new Error('the registry proxy must be http://[USER:PASSWORD@]HOST:PORT, or the same with https');
}

export function proxyLoginFile(path: string): Followed<string> {
  return secretFile('--registry-proxy-auth', path, (bytes) => {
    const login = decodeText(bytes)?.replace(/[\r\n]+$/, '') ?? '';
    if (/^[^\p{Cc}:]+:\P{Cc}*$/u.test(login)) return login;
    throw new Error(`${path} must hold the proxy's login as USER:PASSWORD, on one line, in UTF-8 or UTF-16`);
  });
}

/** Asks the proxy at the other end of `socket` to connect it to the host of `target`. */
export async function openTunnel(socket: Socket, { url, login }: HttpProxy, target: URL): Promise<void> {
  const path = `${target.hostname}:${hostAndPort(target.href).port}`;
  const pair = login?.() ?? (url.username && decode(`${url.username}:${url.password}`));
  const headers = {
    host: path,
    connection: 'keep-alive',
    ...(pair && { 'proxy-authorization': `Basic ${Buffer.from(pair).toString('base64')}` }),
  };
  const asking = request({ method: 'CONNECT', path, headers, createConnection: () => socket }).end();
  const [{ statusCode: status = 0 }] = (await once(asking, 'connect')) as [IncomingMessage];
  if (status >= 200 && status < 300) return;
  if (status !== 407) {
    throw new DeliveryError('SourceUnreachable', `answered ${status}`, { passing: isPassingStatus(status) });
  }
  throw new DeliveryError('Unauthorized', `answered 407: ${pair ? 'its login is wrong' : 'it wants a login'}`);
}
