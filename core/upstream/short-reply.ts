// Replies that are read whole, within a size and a time.

import type { Readable } from 'node:stream';
import { formatDuration } from '../util/duration.ts';
import { BytePieces } from '../util/pieces.ts';
import { startReplyTimeout } from '../util/wait.ts';
import type { Credential } from './credential.ts';
import { statusError, UpstreamError } from './error.ts';
import type { UpstreamResponse } from './response.ts';

/** How long a server may take over a question that involves no model. */
const CHECK_TIMEOUT_MS = 3000;
const CHECK_MAX_BYTES = 16 * 1024 * 1024;

export interface HttpRequest {
  method: 'GET' | 'HEAD' | 'POST' | 'DELETE';
  path: string;
  body?: string | Buffer | Readable;
  traceparent?: string | undefined;
  /** Sent besides those that the connection sets: Host, Content-Type, and Authorization if it has a credential. */
  headers?: Readonly<Record<string, string>> | undefined;
}

export interface HttpClient {
  readonly credential?: Credential | undefined;
  send(request: HttpRequest): Promise<UpstreamResponse>;
  close(reason?: Error): void;
}

export interface ReplyLimits {
  /** Infinite for a question that may load a model. */
  timeoutMs?: number;
  maxBytes?: number;
  /** Is told the size of each piece, and may throw. */
  charge?: ((bytes: number) => void) | undefined;
}

export async function readReply(
  client: HttpClient,
  request: HttpRequest,
  { timeoutMs = CHECK_TIMEOUT_MS, maxBytes = CHECK_MAX_BYTES, charge }: ReplyLimits = {},
): Promise<{ status: number; body: Buffer; headers: UpstreamResponse['headers'] }> {
  const late = () =>
    new UpstreamError('unreachable', `no answer to ${routeOf(request)} within ${formatDuration(timeoutMs)}`);
  const timer = Number.isFinite(timeoutMs) ? startReplyTimeout(() => client.close(late()), timeoutMs) : undefined;
  try {
    const response = await client.send(request);
    const whole = await readBody(response, maxBytes, charge);
    if (!whole) throw new UpstreamError('error', `${routeOf(request)} answered over ${maxBytes} bytes`);
    return { status: response.status, body: client.credential?.redactReply(whole) ?? whole, headers: response.headers };
  } finally {
    clearTimeout(timer);
  }
}

/** Undefined if the body is over `maxBytes`. The rest is then left unread. */
export async function readBody(response: UpstreamResponse, maxBytes: number, charge?: ReplyLimits['charge']) {
  const body = new BytePieces();
  for (let chunk = await response.read(); chunk; chunk = await response.read()) {
    charge?.(chunk.length);
    body.add(chunk);
    if (body.length > maxBytes) return undefined;
  }
  return body.take();
}

/** The body of a 200. */
export async function ask(client: HttpClient, request: HttpRequest, limits?: ReplyLimits): Promise<Buffer> {
  const { status, body } = await readReply(client, request, limits);
  if (status !== 200) throw statusError(status, routeOf(request));
  return body;
}

/** For messages, since a query may hold a key. */
function routeOf({ path }: HttpRequest): string {
  return path.replace(/\?.*/s, '');
}
