import { setTimeout as sleep } from 'node:timers/promises';
import type { FailureReason } from '../../core/table/delivery.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { clip } from '../../core/util/text.ts';
import type { DeliveryError } from '../error.ts';
import { isPassingStatus } from '../sources/source.ts';
import type { Destination } from './connect.ts';
import { type Call, Exchange, type Network } from './exchange.ts';
import { explanationOf, secretsOf } from './explanation.ts';

const REDIRECTS = [301, 302, 303, 307, 308];
const MAX_REDIRECTS = 10;
const MAX_RETRIES = 2;
/** For a longer wait the call fails, so that the next source gets its turn. */
const SHORT_WAIT_MS = 5000;
const LONGEST_WAIT_MS = 3_600_000;
const MAX_ERROR_BYTES = 16 * 1024;

/** Follows redirects, and waits where a busy server asks for a short wait. */
export async function send(network: Network, first: Call): Promise<Exchange> {
  let call = first;
  for (let redirects = 0, retries = 0; ; ) {
    const reply = await Exchange.start(network, call);
    if (isStream(call.body)) return reply;
    const waitMs = retryAfterMs(reply);
    if (waitMs !== undefined && waitMs <= SHORT_WAIT_MS && retries++ < MAX_RETRIES) {
      reply.close();
      await sleep(waitMs, undefined, { signal: call.signal }).catch(() => first.signal.throwIfAborted());
    } else if (REDIRECTS.includes(reply.status)) {
      reply.close();
      if (++redirects > MAX_REDIRECTS) throw reply.error('SourceError', `more than ${MAX_REDIRECTS} redirects`);
      call = redirected(reply);
    } else return reply;
  }
}

/** A stream cannot be sent a second time. */
export function isStream(body: Call['body']): boolean {
  return typeof body === 'object' && !Buffer.isBuffer(body);
}

/** A URL that a reply names: a redirect's, a token server's or an upload's. */
export function destinationOf(reply: Exchange, what: string, reference: string | undefined): Destination {
  const from = reply.call.url;
  const url = reference ? URL.parse(reference, from.href) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) throw reply.error('SourceError', `${what} has no HTTP URL`);
  if (from.protocol === 'https:' && url.protocol === 'http:') {
    throw reply.error('AddressForbidden', `${what} is plain HTTP (${hostOf(url)}), where HTTPS was asked for`);
  }
  return { url, mayBeLoopback: reply.call.mayBeLoopback && reply.onLoopback };
}

/** The one part of a URL that may be shown: its path and query can hold a signature. */
export function hostOf(url: URL): string {
  return clip(url.host, 100);
}

function redirected(reply: Exchange): Call {
  const { call } = reply;
  const next = destinationOf(reply, 'its redirect', reply.headers.location);
  if (next.url.origin === call.url.origin) return { ...call, ...next };
  // A body may be a login too.
  if (call.body) throw reply.error('SourceError', `redirected a ${call.method} to ${hostOf(next.url)}, not followed`);
  const { authorization: _, ...headers } = call.headers ?? {};
  return { ...call, ...next, headers, secrets: secretsOf(call), label: `redirected to ${hostOf(next.url)}` };
}

/** Retry-After is seconds or a date. A date is read against the server's own clock. */
export function retryAfterMs({ status, headers }: Pick<Exchange, 'status' | 'headers'>): number | undefined {
  // Hugging Face's hub gives the seconds in RateLimit, which it sends with every status.
  const text = headers['retry-after'] ?? (status === 429 && /;\s*t=(\d+)/.exec(headers.ratelimit ?? '')?.[1]);
  if ((status !== 429 && status !== 503) || !text) return undefined;
  const now = Date.parse(headers.date ?? '') || Date.now();
  const ms = /^\d+(\.\d+)?$/.test(text)
    ? Number(text) * 1000
    : /^[A-Z]/.test(text)
      ? Date.parse(text) - now
      : Number.NaN;
  return Number.isNaN(ms) ? undefined : Math.min(Math.max(0, Math.ceil(ms / 1000) * 1000), LONGEST_WAIT_MS);
}

const REASONS: Record<number, FailureReason> = { 401: 'Unauthorized', 403: 'Unauthorized', 429: 'RateLimited' };

/** A reply's status as an error, with the server's own explanation if it gave one. */
export async function statusError(reply: Exchange, advice?: string, reason?: FailureReason): Promise<DeliveryError> {
  const { status, headers, call } = reply;
  const body = await reply.whole(MAX_ERROR_BYTES).catch(() => call.signal.throwIfAborted());
  const { code, words } = explanationOf(body ?? Buffer.alloc(0), headers['content-type'] ?? '', secretsOf(call));
  const waitMs = retryAfterMs(reply);
  const message = [
    `answered ${status}`,
    code && ` (${code})`,
    words && `, saying "${words}"`,
    waitMs && `, and asked for a wait of ${formatDuration(waitMs)}`,
    advice && `: ${advice}`,
  ];
  const usual = waitMs === undefined ? (REASONS[status] ?? 'SourceError') : 'RateLimited';
  const details = { status, code, retryAfterMs: waitMs, passing: isPassingStatus(status) };
  return reply.error(reason ?? usual, message.filter(Boolean).join(''), details);
}

/** Closes a reply that has one of these statuses, and throws for any other. */
export async function expectStatus(reply: Exchange, ...statuses: number[]): Promise<Exchange> {
  if (!statuses.includes(reply.status)) throw await statusError(reply);
  reply.close();
  return reply;
}
