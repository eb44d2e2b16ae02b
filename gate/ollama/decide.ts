// What a body asks of Ollama, read as Go would read it. Only the body that this returns may be sent on.

import { canonicalName, digestInName, isCloudName } from '../../core/table/model-name.ts';
import { isObject, type JsonObject } from '../../core/util/json.ts';
import { quoted } from '../../core/util/text.ts';
import { fold } from '../../proxy/dialects/ollama/go-json.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';

/** What a route does with the models that its body names. */
export interface RouteRule {
  /** The fields that hold a name. The first that is given is the request's subject. */
  names: readonly string[];
  /** A field that holds a list of names, each of which is read. */
  list?: string;
  /** Those whose model is read or run, and so must not be a remote one. */
  reads: readonly string[];
  /** The ordinary handler answers for a pinned subject. Otherwise one is refused. */
  servesPins?: boolean;
  /** It runs a model: it waits its turn, and its tokens are counted. */
  infers?: boolean;
}

export interface Passage {
  subject: string;
  /** Every name in the body, the subject too. */
  names: string[];
  reads: string[];
  /** Which of a name's several manifests it asks for. */
  runner: string | undefined;
  body: JsonObject;
}

const INFERENCE: RouteRule = { names: ['model'], reads: ['model'], servesPins: true, infers: true };
/** `name` is the older spelling of `model`. */
const NAMED = ['model', 'name'];

export const RULES: Readonly<Record<string, RouteRule>> = {
  'POST /api/generate': INFERENCE,
  'POST /api/chat': INFERENCE,
  'POST /api/embed': INFERENCE,
  'POST /api/embeddings': INFERENCE,
  'POST /v1/chat/completions': INFERENCE,
  'POST /v1/completions': INFERENCE,
  'POST /v1/embeddings': INFERENCE,
  'POST /v1/responses': INFERENCE,
  'POST /v1/messages': INFERENCE,
  'POST /api/show': { names: NAMED, reads: NAMED, servesPins: true },
  'POST /api/pull': { names: NAMED, reads: [], servesPins: true },
  'POST /api/push': { names: NAMED, reads: NAMED },
  'POST /api/create': { names: [...NAMED, 'from'], list: 'list', reads: ['from', 'list'] },
  'POST /api/copy': { names: ['source', 'destination'], reads: ['source'] },
  'DELETE /api/delete': { names: NAMED, reads: [] },
};

const HOST = String.raw`(?:https?://)?\w[\w.:-]{0,349}`;
const NAMESPACE = String.raw`\w[\w-]{0,79}`;
const PART = String.raw`\w[\w.-]{0,79}`;
/** Narrower than any Ollama's own rule, so that every version reads such a name as `canonicalName` does. */
const PLAIN_NAME = new RegExp(`^(?:(?:${HOST}/)?${NAMESPACE}/)?${PART}(?::${PART})?(?::local)?$`, 'i');
const HOSTED_TOOL = /^web_(search|fetch)/i;

/** Undefined if the request is the ordinary handler's. Throws if it may not pass. */
export function decide(rule: RouteRule, body: JsonObject, isPinned: (name: string) => boolean): Passage | undefined {
  const named = rule.names.flatMap((field) => {
    const name = fieldOf(body, field) ?? '';
    if (typeof name !== 'string') throw invalid(`${field}: must be the name of a model`);
    return name ? [{ field, name }] : [];
  });
  const subject = named[0]?.name;
  if (rule.servesPins && (subject === undefined || isPinned(subject))) return undefined;
  if (subject === undefined) throw invalid(`${rule.names[0]}: must be the name of a model`);

  if (rule.list) named.push(...listed(body, rule.list));
  for (const { field, name } of named) {
    if (isPinned(name)) {
      throw new ProxyError('forbidden', `${field}: ${quoted(name)} is pinned, and is not managed through the gate`);
    }
    checkName(field, name);
  }
  if (fieldOf(body, 'remote_host')) throw leavesServer('remote_host');
  const tools = fieldOf(body, 'tools');
  for (const tool of Array.isArray(tools) ? tools.filter(isObject) : []) {
    const type = fieldOf(tool, 'type');
    if (typeof type === 'string' && HOSTED_TOOL.test(type)) throw leavesServer(`the tool ${quoted(type)}`);
  }
  const reads = named.filter(({ field }) => rule.reads.includes(field)).map(({ name }) => name);
  const runner = fieldOf(body, 'runner');
  return {
    subject,
    names: named.map(({ name }) => name),
    reads,
    runner: typeof runner === 'string' ? runner : undefined,
    body,
  };
}

export function checkName(field: string, name: string): void {
  if (isCloudName(name) || isCloudName(canonicalName(name))) throw leavesServer(`model ${quoted(name)}`);
  // A digest of any length may mean a pinned model, now or by the time Ollama reads it, and a delete takes all its tags.
  if (digestInName(name)) {
    throw new ProxyError('forbidden', `${field}: ${quoted(name)} reads as a digest, and the gate passes only names`);
  }
  if (!PLAIN_NAME.test(name)) {
    throw invalid(`${field}: ${quoted(name)} is not a model name of the form [[host/]namespace/]model[:tag]`);
  }
}

export function leavesServer(what: string): ProxyError {
  return new ProxyError('forbidden', `${what} would use a remote host, and nothing may leave this server`);
}

function listed(body: JsonObject, field: string): { field: string; name: string }[] {
  const names = fieldOf(body, field) ?? [];
  if (!Array.isArray(names) || !names.every((name) => typeof name === 'string')) {
    throw invalid(`${field}: must be a list of names of models`);
  }
  return names.map((name) => ({ field, name }));
}

/** Go takes the last of two spellings, or merges them. With only one, there is one way to read the body. */
export function keyOf(object: JsonObject, field: string): string | undefined {
  const [key, second] = Object.keys(object).filter((key) => fold(key) === field);
  if (second !== undefined) throw invalid(`${field}: is given in two spellings`);
  return key;
}

export function fieldOf(object: JsonObject, field: string): unknown {
  const key = keyOf(object, field);
  return key === undefined ? undefined : object[key];
}
