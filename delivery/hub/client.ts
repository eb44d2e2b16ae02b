import { createHash } from 'node:crypto';
import { posix } from 'node:path';
import { LruMap } from 'toad-cache';
import * as z from 'zod';
import { hexDigest } from '../../core/registry/digest.ts';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { HUB_ORIGIN, type HubRepository, hubRepository } from '../../core/registry/repository.ts';
import { quoted } from '../../core/util/text.ts';
import { DeliveryError } from '../error.ts';
import { BlobReader } from '../registry/blob-reader.ts';
import type { Destination } from '../registry/connect.ts';
import type { Exchange } from '../registry/exchange.ts';
import { destinationOf, statusError } from '../registry/send.ts';
import type { Source } from '../sources/source.ts';
import { type HubApi, TOKEN_ADVICE } from './api.ts';

const MAX_REPLY_BYTES = 8 * 1024 * 1024;
/** The hub has 1,000 entries on a page, and asks that a repository stay under 100,000. */
const MAX_PAGES = 200;
const MAX_ENTRIES = 200_000;
const MAX_TREES = 32;

const revisionReply = z.object({ sha: z.string().regex(/^[0-9a-f]{40}$/) });
const treePage = z.array(
  z.object({
    type: z.string(),
    path: z.string(),
    size: z.int().min(0).default(0),
    lfs: z.object({ oid: z.string() }).nullish(),
  }),
);

export interface HubFile {
  /** Within its repository. */
  path: string;
  size: number;
  /** The SHA-256 of a large file, or asterisks if the hub hides it. For a file in git the hub tells none. */
  lfs: string | undefined;
}

/** A locked file, or a blob of some other manifest, which has no name. */
type Wanted = Pick<Descriptor, 'digest' | 'size'> & { name?: string };

/** Reads repositories on Hugging Face's hub. Each call fails with a DeliveryError, or with its signal's reason. */
export class HubClient {
  readonly #api: HubApi;
  readonly #reader = new BlobReader();
  /** By the repository's name. A commit never changes. */
  readonly #trees = new LruMap<HubFile[]>(MAX_TREES);
  readonly #hashed = new WeakMap<HubFile, string>();

  constructor(api: HubApi) {
    this.#api = api;
  }

  source(repository: HubRepository): Source {
    return {
      name: repository.name,
      read: (blob, start, signal) =>
        this.#reader.read(HUB_ORIGIN, { size: blob.size, start }, async (headers) => {
          const file = await this.find(repository, blob, signal);
          if (!file) throw new DeliveryError('BlobNotFound', 'does not have it');
          return this.#get(repository, file, signal, headers);
        }),
    };
  }

  /** The commit that a branch or a tag of ORG/REPO is at now. */
  async resolve(path: string, revision: string, signal: AbortSignal): Promise<HubRepository> {
    if (revisionReply.safeParse({ sha: revision }).success) return hubRepository(path, revision);
    const route = `api/models/${path}/revision/${encodeURIComponent(revision)}`;
    const reply = await this.#api.get(path, this.#api.at(route), signal);
    return hubRepository(path, (await jsonOf(reply, revisionReply, `revision ${quoted(revision)}`)).sha);
  }

  /** In the hub's order. Fails with `BlobNotFound` if the commit has gone. */
  async files({ name, path, commit }: HubRepository, signal: AbortSignal): Promise<HubFile[]> {
    const known = this.#trees.get(name);
    if (known) return known;
    const files: HubFile[] = [];
    let next: Destination | undefined = this.#api.at(`api/models/${path}/tree/${commit}?recursive=true`);
    for (let pages = 1; next; pages++) {
      const reply: Exchange = await this.#api.get(path, next, signal);
      for (const { type, path, size, lfs } of await jsonOf(reply, treePage, 'commit')) {
        if (type === 'file' && isPlain(path)) files.push({ path, size, lfs: lfs?.oid });
      }
      const link = /<([^<>]*)>\s*;\s*rel="?next\b/.exec(reply.headers.link ?? '')?.[1];
      next = link === undefined ? undefined : destinationOf(reply, 'its next page', link);
      if (next && (pages >= MAX_PAGES || files.length > MAX_ENTRIES))
        throw reply.error('SourceError', 'its list of files is too long');
    }
    // A token that is given later shows the hashes.
    if (!files.some(isHidden)) this.#trees.set(name, files);
    return files;
  }

  /** The file of a commit that has these bytes. One in git is looked for only under the same name. */
  async find(repository: HubRepository, wanted: Wanted, signal: AbortSignal): Promise<HubFile | undefined> {
    const alike = (await this.files(repository, signal)).filter(({ size }) => size === wanted.size);
    const named = alike.filter(({ path }) => posix.basename(path) === wanted.name);
    for (const file of named) if ((await this.digestOf(repository, file, signal)) === wanted.digest) return file;
    return alike.find(({ lfs }) => lfs === wanted.digest);
  }

  /** Downloads the file only if it is in git, and so small. */
  async digestOf(repository: HubRepository, file: HubFile, signal: AbortSignal): Promise<string> {
    if (isHidden(file)) {
      throw new DeliveryError('Unauthorized', `it is gated: accept its terms on the hub, and ${TOKEN_ADVICE}`);
    }
    const known = file.lfs ?? this.#hashed.get(file);
    if (known) return known;
    const hash = createHash('sha256');
    let size = 0;
    for await (const chunk of this.read(repository, file, 0, file.size, signal)) {
      hash.update(chunk);
      size += chunk.length;
    }
    if (size !== file.size) throw new DeliveryError('SourceError', `sent ${size} of ${file.size} bytes`);
    const digest = hash.digest('hex');
    this.#hashed.set(file, digest);
    return digest;
  }

  /** The bytes from `start` to before `end`, or to the file's own end. */
  async *read(repository: HubRepository, file: HubFile, start: number, end: number, signal: AbortSignal) {
    const part = { size: file.size, start, end: Math.min(end, file.size) };
    if (start >= part.end) return;
    yield* this.#reader.read(HUB_ORIGIN, part, (headers) => this.#get(repository, file, signal, headers));
  }

  #get({ path, commit }: HubRepository, file: HubFile, signal: AbortSignal, headers: object): Promise<Exchange> {
    const route = `${path}/resolve/${commit}/${file.path.split('/').map(encodeURIComponent).join('/')}`;
    return this.#api.get(path, this.#api.at(route), signal, headers);
  }
}

function isHidden({ lfs }: HubFile): boolean {
  return lfs !== undefined && !hexDigest.safeParse(lfs).success;
}

/** Any other path would lead a URL out of its commit. */
function isPlain(path: string): boolean {
  return path.isWellFormed() && path.split('/').every((part) => !['', '.', '..'].includes(part));
}

async function jsonOf<T>(reply: Exchange, schema: z.ZodType<T>, what: string): Promise<T> {
  if (reply.status === 404) throw await statusError(reply, `it has no such repository or ${what}`, 'BlobNotFound');
  if (reply.status !== 200) throw await statusError(reply);
  const text = (await reply.whole(MAX_REPLY_BYTES))?.toString() ?? '';
  try {
    return schema.parse(JSON.parse(text));
  } catch {
    throw reply.error('SourceError', "does not answer as Hugging Face's hub does");
  }
}
