// `unpinned: Pass`: other models, and their management, reach Ollama as they are.

import { Readable } from 'node:stream';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import { isRemote } from '../../core/upstream/ollama-api.ts';
import { type HttpRequest, readReply } from '../../core/upstream/short-reply.ts';
import { quoted } from '../../core/util/text.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';
import type { Handler, Middleware } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import { TakenBack } from '../../proxy/pipeline/lease.ts';
import { allowsName, hasModelLimit, modelNotAllowed, notAllowed } from '../callers/allowed-models.ts';
import { callerOf } from '../callers/caller.ts';
import { History, type Turn } from '../queue/turn.ts';
import { isConsumer, isPinned, passes } from '../resolve.ts';
import { decide, leavesServer, type Passage, type RouteRule, RULES } from './decide.ts';
import { checkTokenIds, estimatePromptTokens, guardUnpinned } from './guard-unpinned.ts';
import type { OllamaParts } from './parts.ts';
import { relay, relayPrompt, UNPINNED_TIMEOUT_MS, upload } from './relay.ts';
import { unpinnedRunner } from './runner-terms.ts';
import { unpinnedUse } from './runner-use.ts';
import { askForUsage } from './stream-usage.ts';
import { TokenCount } from './token-count.ts';

const BLOB_DIGEST = /^sha256[:-][0-9a-f]{64}$/;
/** A turn that came this soon was not waited for, and the list from before it is still new. */
const AT_ONCE_MS = 5;

/** Takes what concerns no pin off a route, and leaves the rest to its `ordinary` handler. */
export function passUnpinned(parts: OllamaParts): Middleware {
  return (ordinary, route) => {
    const rule = RULES[route];
    if (rule) return passNamed(route, rule, ordinary, parts);
    return route.endsWith(' /api/blobs/*') ? passBlob(ordinary, parts) : ordinary;
  };
}

/** A route whose body names models. `route` is its own method and path, never the client's spelling of them. */
function passNamed(
  route: string,
  rule: RouteRule,
  ordinary: Handler,
  { ollama, queue, crashes, faults }: OllamaParts,
): Handler {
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

  const requestOf = ({ body }: Passage) => ({ method, path, body: JSON.stringify(body) });

  /** Waits its turn, and is counted. False if the name was pinned meanwhile, and nothing has been sent. */
  async function infer(exchange: Exchange, passage: Passage, tags: Tags, stillPasses: () => boolean): Promise<boolean> {
    const { state, context } = exchange;
    const [caller, model] = [callerOf(context), canonicalName(passage.subject)];
    await guardUnpinned(passage.body, ollama);
    // A copy, since a pin may yet take the name and get the client's own body.
    const body = { ...passage.body };
    const hidesUsage = askForUsage(path, body);
    const request = requestOf({ ...passage, body });
    const follow = (): string => {
      caller.checkLogin();
      checkAllowed(exchange, passage.subject);
      caller.checkQuota();
      crashes.check(caller.name, model, () => request.body.length);
      return model;
    };
    const runner = await unpinnedUse(ollama, state.launches, tags, passage.subject, passage.runner);
    const { signal, options } = context;
    const history = new History();
    const yieldsUntil = caller.yieldsUntil(context, UNPINNED_TIMEOUT_MS);
    // It is not sent ahead, since nothing would try it again if the runner died meanwhile.
    const claim = {
      caller,
      background: options.background,
      runner,
      signal,
      follow,
      history,
      yieldsUntil,
      waitsForSlot: true,
    };
    for (;;) {
      const turn = await context.queued(queue().turn({ ...claim, model: follow() }));
      try {
        return await run(turn);
      } catch (error) {
        if (!(error instanceof TakenBack)) throw error;
        caller.yielded(turn.lostMs ?? 0);
      }
    }

    async function run(turn: Turn): Promise<boolean> {
      const count = new TokenCount();
      context.slot = turn;
      try {
        if (turn.startedAt - history.arrivedAt > AT_ONCE_MS) await check(passage);
        await checkTokenIds(passage.body, passage.subject, ollama, signal);
        if (!stillPasses()) return false;
        checkConsumer(exchange);
        follow();
        await relayPrompt(exchange, ollama, request, unpinnedRunner(ollama, path, passage, tags), {
          count,
          hidesUsage,
        });
        return true;
      } finally {
        const { promptTokens, outputTokens } = count.ending;
        // Ollama counts the prompt only at the end of an answer, and on /api/embeddings not at all.
        const wasRead =
          signal.aborted || count.pieces > 0 || (path === '/api/embeddings' && exchange.reply.status === 200);
        context.spent(promptTokens ?? (wasRead ? estimatePromptTokens(body) : 0), outputTokens);
        // Nothing runs such a request again, so the second crash under a suspect stops it.
        const again = crashes.isSuspect(caller.name, model);
        if (count.crashed) crashes.suspect(caller.name, model);
        if (count.crashed && crashes.wasAlone(model, turn.beside))
          crashes.charge(caller.name, model, request.body.length, again);
        context.serverMs += turn.heldMs;
        context.slot = undefined;
        turn.release();
      }
    }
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
    if (rule.servesPins) for (const name of passage.names) checkAllowed(exchange, name);
    else checkMayManage(exchange);
    context.unpinned = true;
    const tags = await check(passage);
    // A table that comes meanwhile may pin the name.
    const stillPasses = () => decideNow() !== undefined;
    if (!rule.infers && stillPasses()) return relay(exchange, ollama, requestOf(passage));
    if (rule.infers && (await infer(exchange, passage, tags, stillPasses))) return;
    context.unpinned = false;
    return ordinary(exchange, params, query);
  };
}

/** Ollama stores a blob under its own hash and keeps one that it has, so an upload cannot change a pinned model. */
function passBlob(ordinary: Handler, { ollama }: OllamaParts): Handler {
  return async (exchange, params, query) => {
    const { state, request, context, reply } = exchange;
    if (!passes(state.table)) return ordinary(exchange, params, query);
    checkConsumer(exchange);
    checkMayManage(exchange);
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

/** Throws if the caller's `models` leave out this name, which no pin has. */
export function checkAllowed({ state: { table }, context }: Exchange, name: string): void {
  const caller = callerOf(context).name;
  if (!allowsName(table, caller, name)) throw modelNotAllowed(table, caller, name);
}

/** A caller with `models` could otherwise give an allowed name to any weights on the server. */
function checkMayManage({ state: { table }, context }: Exchange): void {
  const caller = callerOf(context).name;
  if (hasModelLimit(table, caller)) throw notAllowed(table, caller, 'manage models');
}

export function checkConsumer({ state, context }: Exchange): void {
  const caller = callerOf(context);
  if (isConsumer(state.table, caller)) return;
  throw new ProxyError('forbidden', `namespace ${caller.namespace} is not among the consumers of any model here`);
}
