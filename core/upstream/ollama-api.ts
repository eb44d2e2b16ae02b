import { setTimeout as sleep } from 'node:timers/promises';
import * as z from 'zod';
import { canonicalName, isOnSecondHost } from '../table/model-name.ts';
import { type JsonObject, parseObject } from '../util/json.ts';
import { statusError, UpstreamError } from './error.ts';
import { ask, type HttpClient, type HttpRequest, type ReplyLimits, readReply } from './short-reply.ts';

// What an Ollama server says about itself. The values reach headers, logs and status, so their form is checked.

/** Ollama reads the weights file's metadata for this, which a cold disk makes slow. */
const SHOW_TIMEOUT_MS = 15_000;
/** A verbose card holds the whole vocabulary. */
const SHOW_MAX_BYTES = 48 * 1024 * 1024;

/** llama.cpp's number for pooling by the last token, the one kind that can take an input in several batches. */
const LAST_TOKEN_POOLING = 3;

/** The list is a 500 whenever Ollama meets a manifest that is being written or removed, of whatever model. */
const LIST_RETRIES_MS = [0, 10, 25, 50, 100, 200];

const VERSION: HttpRequest = { method: 'GET', path: '/api/version' };
const TAGS: HttpRequest = { method: 'GET', path: '/api/tags' };
const PS: HttpRequest = { method: 'GET', path: '/api/ps' };

const versionReply = z.object({ version: z.string().regex(/^[\w.+-]{1,64}$/) });

const listing = z.object({
  name: z.string(),
  digest: z
    .string()
    .regex(/^(sha256:)?[0-9a-f]{64}$/i)
    .transform(bareDigest),
  modified_at: z.string().optional(),
  size: z.number().optional(),
  details: z.record(z.string(), z.unknown()).optional(),
  /** Listed from Ollama 0.30. */
  capabilities: z.array(z.string()).optional().catch(undefined),
  /** Listed by a gate, whose `context_length`, here and in a card, is the pinned window. */
  trained_tokens: z.int().positive().optional().catch(undefined),
  remote_host: z.string().optional(),
  remote_model: z.string().optional(),
});
const namedEntry = z.looseObject({ name: z.string() });
const listings = z.array(listing);
const loaded = listing.extend({
  expires_at: z.string().optional(),
  size_vram: z.number().optional(),
  context_length: z.number().optional(),
});
const datedReply = z.object({ created_at: z.string() });
const listReply = z.object({ models: z.array(z.unknown()).nullable() });

const showReply = z.looseObject({
  capabilities: z.array(z.string()).optional(),
  model_info: z.record(z.string(), z.unknown()).nullish(),
  tensors: z.array(z.looseObject({ name: z.string(), shape: z.array(z.number()).nullish() })).nullish(),
});

export type Listing = z.output<typeof listing> & {
  /** The other rows under its name, any of which may answer. `judgePin` sets it. */
  siblings?: readonly Listing[];
};
export type LoadedModel = z.output<typeof loaded>;
/** A server's models by canonical name. Names that differ only in case share a key, as do a manifest list's rows. */
export type Tags = ReadonlyMap<string, readonly Listing[]>;

export interface TagList {
  bytes: Buffer;
  tags: Tags;
}

export interface ModelCard {
  /** Undefined on a runtime too old to report them. */
  capabilities: readonly string[] | undefined;
  /** Ollama silently lowers a larger window to this. */
  trainedTokens: number | undefined;
  /** How many token ids there are. */
  vocabulary?: number | undefined;
  architecture: string;
  /** An embedding input has to fit one batch, as well as the window. */
  embedsInOneBatch: boolean;
  reply: JsonObject;
}

export type CardOptions = Pick<ReplyLimits, 'charge'> & {
  verbose?: boolean | undefined;
  /** Picks among a name's several manifests. */
  runner?: string | undefined;
};

export function bareDigest(digest: string): string {
  return digest.toLowerCase().replace(/^sha256:/, '');
}

export function isRemote({ remote_host, remote_model }: Listing): boolean {
  return Boolean(remote_host || remote_model);
}

export async function readVersion(connection: HttpClient): Promise<string> {
  return read(VERSION, await ask(connection, VERSION), versionReply).version;
}

export async function readTags(connection: HttpClient): Promise<Tags> {
  return (await readTagList(connection)).tags;
}

/** Gives `last` again if the server's bytes are the same, as they nearly always are, and spares parsing them. */
export async function readTagList(connection: HttpClient, last?: TagList): Promise<TagList> {
  let { status, body: bytes, headers } = await readReply(connection, TAGS);
  for (const wait of LIST_RETRIES_MS) {
    if (status !== 500) break;
    await sleep(wait);
    ({ status, body: bytes, headers } = await readReply(connection, TAGS));
  }
  if (status !== 200) throw statusError(status, TAGS.path);
  // A gate answers a stranger so that probes pass, but its empty list says nothing of its models.
  if (headers['www-authenticate'])
    throw new UpstreamError(
      'credential-refused',
      'its gate lists models only for a caller that shows a key or a token',
    );
  if (last?.bytes.equals(bytes)) return last;
  const tags = new Map<string, Listing[]>();
  const named = entriesOf(TAGS, bytes, namedEntry);
  for (const [name, entries] of Map.groupBy(named, ({ name }) => canonicalName(name))) {
    // An unreadable row may be the one that answers, so it takes its name's other rows with it.
    const rows = listings.safeParse(entries).data;
    if (rows) tags.set(name, withoutShadowed(rows));
  }
  return { bytes, tags };
}

/** Before 0.40, `ollama.com/library/M` is another model than `M`, and must not put `M` off its pin. A remote one counts. */
function withoutShadowed(rows: Listing[]): Listing[] {
  const others = rows.filter((row) => !isOnSecondHost(row.name) || isRemote(row));
  return others.length > 0 ? others : rows;
}

export async function readLoaded(connection: HttpClient, limits?: ReplyLimits): Promise<LoadedModel[]> {
  return entriesOf(PS, await ask(connection, PS, limits), loaded);
}

/** The runner on this model's weights goes once its answers have ended. Returns the time by the server's clock. */
export async function expireRunner(connection: HttpClient, model: string, limits?: ReplyLimits): Promise<number> {
  const call: HttpRequest = { method: 'POST', path: '/api/generate', body: JSON.stringify({ model, keep_alive: 0 }) };
  return Date.parse(read(call, await ask(connection, call, limits), datedReply).created_at);
}

export async function readCard(
  connection: HttpClient,
  model: string,
  { verbose = false, runner, charge }: CardOptions = {},
): Promise<ModelCard> {
  const call: HttpRequest = { method: 'POST', path: '/api/show', body: JSON.stringify({ model, verbose, runner }) };
  const limits = { timeoutMs: SHOW_TIMEOUT_MS, maxBytes: SHOW_MAX_BYTES, charge };
  const reply = read(call, await ask(connection, call, limits), showReply);
  const trained = reply.model_info?.[contextLengthKey(reply.model_info)];
  const trainedTokens = typeof trained === 'number' && trained > 0 ? trained : undefined;
  const vocabulary = reply.tensors?.find(({ name }) => name === 'token_embd.weight')?.shape?.[1];
  const architecture = String(reply.model_info?.['general.architecture']);
  const pooling = reply.model_info?.[`${architecture}.pooling_type`];
  const embedsInOneBatch = typeof pooling === 'number' && pooling !== LAST_TOKEN_POOLING;
  return { capabilities: reply.capabilities, trainedTokens, vocabulary, architecture, embedsInOneBatch, reply };
}

export function contextLengthKey(modelInfo: JsonObject): string {
  return `${String(modelInfo['general.architecture'])}.context_length`;
}

/** One unreadable entry must not take the server's other models down; left out, it cannot pass a check. */
function entriesOf<T>(call: HttpRequest, bytes: Buffer, entry: z.ZodType<T>): T[] {
  return (read(call, bytes, listReply).models ?? []).flatMap((model) => entry.safeParse(model).data ?? []);
}

function read<T>({ path }: HttpRequest, bytes: Buffer, schema: z.ZodType<T>): T {
  const { data } = schema.safeParse(parseObject(bytes.toString()));
  if (data === undefined) throw new UpstreamError('error', `${path} did not answer as Ollama does`);
  return data;
}
