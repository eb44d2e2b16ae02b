// `unpinned: Pass`: other models, and their management, reach Ollama as they are.

import { Readable } from 'node:stream';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import { type HttpRequest, readReply } from '../../core/upstream/short-reply.ts';
import { quoted } from '../../core/util/text.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';
import type { Handler, Middleware } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import { callerOf } from '../callers/caller.ts';
import { unpinnedUse } from '../ollama/runner-use.ts';
import { isConsumer, isPinned, passes } from '../resolve.ts';
import { decide, leavesServer, type Passage, type RouteRule, RULES } from './decide.ts';
import type { RouteParts } from './parts.ts';
import { relay, upload } from './relay.ts';
import { isRemote } from './rows.ts';
import { TokenCount } from './token-count.ts';

const BLOB_DIGEST = /^sha256[:-][0-9a-f]{64}$/;
/** A turn that came this soon was not waited for, and the list from before it is still new. */
const AT_ONCE_MS = 5;

/** Takes what concerns no pin off a route, and leaves the rest to its `ordinary` handler. */
export function passUnpinned(parts: RouteParts): Middleware {
  return (ordinary, route) => {
    const rule = RULES[route];
    if (rule) return passNamed(route, rule, ordinary, parts);
    return route.endsWith(' /api/blobs/*') ? passBlob(ordinary, parts) : ordinary;
  };
}

/** A route whose body names models. `route` is its own method and path, never the client's spelling of them. */
function passNamed(route: string, rule: RouteRule, ordinary: Handler, { ollama, queue, faults }: RouteParts): Handler {
  const [method, path] = route.split(' ') as [HttpRequest['method'], string];

  async function check({ reads }: Passage): Promise<Tags> {
    if (reads.length === 0) return new Map();
    const tags = await ollama.tags();
    for (const name of reads) {
      const listings = tags.get(canonicalName(name));
      if (listings?.some(isRemote)) throw leavesServer(`model ${quoted(name)}`);
      const fault = rule.infers && listings && faults?.ofUnpinned(name, listings);
      if (fault) throw new ProxyError('pin_mismatch', `${quoted(name)} is not served: ${fault.message}`);
      // What the list does not show is not known to be local.
      if (!listings && rule.servesPins) throw new ProxyError('not_found', `model ${quoted(name)} not found`);
    }
    return tags;
  }

  return async (exchange, params, query) => {
    const { state, context } = exchange;
    if (!passes(state.table)) return ordinary(exchange, params, query);
    const body = await exchange.json(true);
    const decideNow = () =>
      passes(state.table) ? decide(rule, body, (name) => isPinned(state.table, name)) : undefined;

    const passage = decideNow();
    if (!passage) return ordinary(exchange, params, query);
    context.asked = passage.subject;
    checkConsumer(exchange);
    context.unpinned = true;
    const tags = await check(passage);
    const runner = rule.infers
      ? await unpinnedUse(ollama, state.launches, tags, passage.subject, passage.runner)
      : undefined;

    const askedAt = performance.now();
    const { signal, options } = context;
    const claim = {
      caller: callerOf(context),
      model: canonicalName(passage.subject),
      background: options.background,
      runner,
      signal,
    };
    const slot = rule.infers ? await context.queued(queue.turn(claim)) : undefined;
    context.slot = slot;
    const startedAt = performance.now();
    try {
      if (startedAt - askedAt > AT_ONCE_MS) await check(passage);
      // A table that came meanwhile may have pinned the name.
      if (decideNow()) {
        const request = { method, path, body: JSON.stringify(passage.body) };
        return await relay(exchange, ollama, request, slot && new TokenCount());
      }
    } finally {
      if (slot) context.serverMs += performance.now() - startedAt;
      context.slot = undefined;
      slot?.release();
    }
    context.unpinned = false;
    return ordinary(exchange, params, query);
  };
}

/** Ollama stores a blob under its own hash and keeps one that it has, so an upload cannot change a pinned model. */
function passBlob(ordinary: Handler, { ollama }: RouteParts): Handler {
  return async (exchange, params, query) => {
    const { state, request, context, reply } = exchange;
    if (!passes(state.table)) return ordinary(exchange, params, query);
    checkConsumer(exchange);
    const digest = String(params['*']);
    if (!BLOB_DIGEST.test(digest)) throw invalid(`${quoted(digest)} is not sha256: and 64 hex digits`);
    if (request.method === 'GET') throw new ProxyError('not_found', 'a blob is checked with HEAD, and cannot be read');
    if ((request.headers['content-encoding'] ?? 'identity') !== 'identity') {
      throw invalid('Content-Encoding is not supported: send the body uncompressed');
    }
    context.unpinned = true;
    const path = `/api/blobs/${digest}`;
    // Also before an upload: Ollama answers for a blob that it has and closes, and the write would fail first.
    const { status } = await ollama.use((connection) => readReply(connection, { method: 'HEAD', path }));
    if (request.method === 'HEAD' || status === 200) return reply.send('text/plain', '', status);
    return relay(exchange, ollama, {
      method: 'POST',
      path,
      body: Readable.from(upload(exchange), { objectMode: false }),
    });
  };
}

export function checkConsumer({ state, context }: Exchange): void {
  const { namespace } = callerOf(context);
  if (isConsumer(state.table, namespace)) return;
  throw new ProxyError('forbidden', `namespace ${namespace} is not among the consumers of any model here`);
}
