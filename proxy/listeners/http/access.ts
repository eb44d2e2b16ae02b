import { hash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import { hostMatcher, originMatcher } from '../../../core/pod/allow-list.ts';
import { ipMatcher, isLoopback } from '../../../core/upstream/address-guard.ts';
import { interfaceAddresses } from '../../../core/upstream/dialer.ts';
import { isLoginCheck } from '../../../core/upstream/login-check.ts';
import { quoted } from '../../../core/util/text.ts';
import { ProxyError } from '../../errors.ts';
import type { Middleware } from './api.ts';
import { isOllamaCommand, offeredSignature } from './ollama-command.ts';

/** What --allow-host and --allow-origin add to the local ones, as patterns of core/pod/allow-list.ts. */
export interface AllowLists {
  allowHosts?: readonly string[] | undefined;
  allowOrigins?: readonly string[] | undefined;
}

// Both rules are Ollama's own, so a client that it accepts is accepted here.
const USUAL_HOST = /^(127\.0\.0\.1|localhost):\d+$/;
const LOCAL_HOST = /^(localhost|.+\.(localhost|local|internal))?$/;
const LOCAL_ORIGIN =
  /^(https?:\/\/(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d+)?|(app|file|tauri|vscode-webview|vscode-file):\/\/[!-~]*)$/;
const isPrivate = ipMatcher([
  '0.0.0.0',
  '10.0.0.0/8',
  '127.0.0.0/8',
  '172.16.0.0/12',
  '192.168.0.0/16',
  '::/127',
  'fc00::/7',
]);

export function isLoopbackOnly(listen: string | undefined): boolean {
  return listen === undefined || listen === 'localhost' || (isIP(listen) !== 0 && isLoopback(listen));
}

/** Keeps out the web pages that are not allowed, and answers the preflights of the others. */
export function checkBrowsers(options: AllowLists & { host?: string | undefined }): Middleware {
  // On loopback, a foreign Host means a web page that has pointed its own name here (DNS rebinding).
  const checksHost = isLoopbackOnly(options.host);
  const allowsHost = hostMatcher(options.allowHosts ?? []);
  const allowsOrigin = originMatcher(options.allowOrigins ?? []);
  return (next) => (exchange, params, query) => {
    const { request, reply } = exchange;
    const { host = '', origin } = request.headers;
    if (checksHost && !USUAL_HOST.test(host) && !isLocalHost(hostOf(host)) && !allowsHost(hostOf(host))) {
      throw new ProxyError(
        'forbidden',
        `the Host ${quoted(hostOf(host))} is not a local name: call localhost, or ${howToAllow('host')}`,
      );
    }
    if (origin !== undefined && !LOCAL_ORIGIN.test(origin) && !allowsOrigin(origin)) {
      throw new ProxyError('forbidden', `the Origin ${quoted(origin)} is not a local page: ${howToAllow('origin')}`);
    }
    if (origin) {
      const cors = { 'Access-Control-Allow-Origin': origin, 'Access-Control-Expose-Headers': '*', Vary: 'Origin' };
      Object.assign(reply.headers, cors);
    }
    // A browser sends no credentials with a preflight.
    if (request.method !== 'OPTIONS' || isLoginCheck(request.headers)) return next(exchange, params, query);
    reply.headers['Access-Control-Allow-Methods'] = 'GET, HEAD, POST, DELETE';
    reply.headers['Access-Control-Allow-Headers'] = request.headers['access-control-request-headers'] ?? '*';
    return reply.send('text/plain', '');
  };
}

/** As OpenAI's and Ollama's libraries send one, as Anthropic's do, and as a Basic password with any user name. */
export function offeredTokens({ authorization = '', 'x-api-key': key }: IncomingHttpHeaders): string[] {
  const pair = /^Basic +(.+)$/i.exec(authorization)?.[1];
  const password =
    pair &&
    Buffer.from(pair, 'base64')
      .toString()
      .replace(/^[^:]*:?/, '');
  return [/^Bearer +(.+)$/i.exec(authorization)?.[1], password, key].filter((offer) => typeof offer === 'string');
}

/** Whether the request shows a key, a token, a password or a signature, right or wrong. */
function hasCredential(headers: IncomingHttpHeaders): boolean {
  return offeredTokens(headers).length > 0 || offeredSignature(headers) !== undefined;
}

/** A probe shows no credential. It learns that the server is up, and the name of no model. */
export function mayBeProbe(route: string, headers: IncomingHttpHeaders): boolean {
  // An empty `ollama list` would not tell its user to log in.
  return !hasCredential(headers) && !(route === 'GET /api/tags' && isOllamaCommand(headers));
}

/** For a role that takes keys, to a request with no credential. */
export function keyNeeded(headers: IncomingHttpHeaders): string {
  if (isOllamaCommand(headers))
    return "a login is needed: set OLLAMA_AUTH=1, and have the server's administrator add your ~/.ollama/id_ed25519.pub as a key";
  return 'a key is needed, as Authorization: Bearer, x-api-key or a Basic password';
}

/** `token` is asked at each request, so that a rotated one takes effect. */
export function requireToken(token: () => string): Middleware {
  return (next) => (exchange, params, query) => {
    const expected = digest(token());
    const { headers } = exchange.request;
    const offers = offeredTokens(headers);
    if (offers.some((offer) => timingSafeEqual(digest(offer), expected))) return next(exchange, params, query);
    if (offers.length > 0) throw new ProxyError('unauthorized', 'the token is wrong');
    const how = isOllamaCommand(headers)
      ? "which Ollama's command cannot send: use a client that can, such as one of Ollama's libraries"
      : 'as Authorization: Bearer, x-api-key or a Basic password';
    throw new ProxyError('unauthorized', `a token is needed, ${how}`);
  };
}

function howToAllow(what: 'host' | 'origin'): string {
  return `allow it with --allow-${what}, or in a pod with the annotation modelpin.dev/allow-${what}`;
}

function hostOf(header: string): string {
  return header
    .toLowerCase()
    .replace(/:\d*$/, '')
    .replace(/^\[(.*)\]$/, '$1');
}

function isLocalHost(host: string): boolean {
  if (LOCAL_HOST.test(host)) return true;
  return isIP(host) ? isPrivate(host) || ipMatcher(interfaceAddresses())(host) : host === hostname().toLowerCase();
}

/** A constant-time comparison needs equal lengths. Hashing gives them, and hides the token's length. */
function digest(text: string): Buffer {
  return hash('sha256', text, 'buffer');
}
