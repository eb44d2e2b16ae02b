// What a gate is shown of a caller. Nothing else of the caller's request line or headers goes there.
import type { IncomingMessage } from 'node:http';
import { NAMES_HEADER } from '../core/upstream/gate-terms.ts';
import type { HttpRequest } from '../core/upstream/short-reply.ts';
import { invalid } from '../proxy/errors.ts';
import { isOllamaCommand, offeredSignature } from '../proxy/listeners/http/ollama-command.ts';
import type { Forwarded, RequestContext } from '../proxy/pipeline/context.ts';

/** A longer header would make the gate's HTTP server refuse the call, which would count against the gate. */
const MAX_CREDENTIAL_BYTES = 4096;
const MAX_FORWARDERS = 16;
const MAX_ENTRY_BYTES = 64;
/** The request line of Ollama's command, whose signature covers the path and the time. */
const SIGNED_URL = /^\/[\w/.:-]{0,200}(\?ts=\d{1,20})$/;

export function forwardedOf({ headers, socket, url = '' }: IncomingMessage): Forwarded {
  const forwarded: Record<string, string> = {};
  for (const name of ['authorization', 'x-api-key']) {
    const value = headers[name];
    if (typeof value !== 'string') continue;
    if (value.length > MAX_CREDENTIAL_BYTES) throw invalid(`${name}: over ${MAX_CREDENTIAL_BYTES} bytes`);
    forwarded[name] = value;
  }
  // A gate has other advice for that command's users.
  if (isOllamaCommand(headers)) forwarded['user-agent'] = headers['user-agent']?.slice(0, MAX_ENTRY_BYTES * 2) ?? '';
  // A gate reads the list from its end, so the entries that are left out are those that it trusts least.
  const earlier = headers['x-forwarded-for']?.toString().split(',').slice(-MAX_FORWARDERS) ?? [];
  const entries = earlier.map((entry) => (entry.length > MAX_ENTRY_BYTES ? 'unknown' : entry.trim()));
  forwarded['x-forwarded-for'] = [...entries, socket.remoteAddress ?? 'unknown'].join(', ');
  return { headers: forwarded, query: (offeredSignature(headers) && SIGNED_URL.exec(url)?.[1]) ?? '' };
}

/** A call to a gate in the caller's name. */
export function asCaller({ options }: RequestContext, request: HttpRequest): HttpRequest {
  const { headers, query = '' } = options.forwarded ?? {};
  return {
    ...request,
    path: request.path.includes('?') ? request.path : request.path + query,
    traceparent: options.traceparent,
    headers: { ...headers, [NAMES_HEADER]: 'pin', ...request.headers },
  };
}
