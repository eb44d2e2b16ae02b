import { hash, timingSafeEqual } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import { ipMatcher } from '../../../core/upstream/address-guard.ts';
import { interfaceAddresses } from '../../../core/upstream/dialer.ts';
import { quoted } from '../../../core/util/text.ts';
import { ProxyError } from '../../errors.ts';

export interface Access {
  /** On loopback, a foreign Host means a web page that has pointed its own name here (DNS rebinding). */
  loopbackOnly: boolean;
  /** What --allow-host and --allow-origin add to the local ones. */
  allowsHost(host: string): boolean;
  allowsOrigin(origin: string): boolean;
  /** Asked at each request, so that a rotated token takes effect. */
  token?: (() => string) | undefined;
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

export function checkSource({ host = '', origin }: IncomingHttpHeaders, access: Access): void {
  if (access.loopbackOnly && !USUAL_HOST.test(host) && !isAllowedHost(hostOf(host), access)) {
    throw new ProxyError(
      'forbidden',
      `the Host ${quoted(hostOf(host))} is not a local name: call localhost, or ${howToAllow('host')}`,
    );
  }
  if (origin !== undefined && !LOCAL_ORIGIN.test(origin) && !access.allowsOrigin(origin)) {
    throw new ProxyError('forbidden', `the Origin ${quoted(origin)} is not a local page: ${howToAllow('origin')}`);
  }
}

/** As OpenAI's and Ollama's clients send one, and as Anthropic's do. */
export function offeredTokens({ authorization = '', 'x-api-key': key }: IncomingHttpHeaders): string[] {
  return [/^Bearer +(.+)$/i.exec(authorization)?.[1], key].filter((offer) => typeof offer === 'string');
}

export function checkToken(headers: IncomingHttpHeaders, { token }: Access): void {
  if (!token) return;
  const expected = digest(token());
  const offers = offeredTokens(headers);
  if (offers.some((offer) => timingSafeEqual(digest(offer), expected))) return;
  throw new ProxyError(
    'unauthorized',
    offers.length > 0 ? 'the token is wrong' : 'a token is needed, as Authorization: Bearer or x-api-key',
  );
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

function isAllowedHost(host: string, { allowsHost }: Access): boolean {
  if (LOCAL_HOST.test(host) || allowsHost(host)) return true;
  return isIP(host) ? isPrivate(host) || ipMatcher(interfaceAddresses())(host) : host === hostname().toLowerCase();
}

/** A constant-time comparison needs equal lengths. Hashing gives them, and hides the token's length. */
function digest(text: string): Buffer {
  return hash('sha256', text, 'buffer');
}
