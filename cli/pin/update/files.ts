// What a lock of files becomes at the heads of its branches on the hub.
import { posix } from 'node:path';
import { type Lock, type LockedFile, parseLock, shardsOf } from '../../../core/llama/lock.ts';
import { type HubRepository, parseHubRepository } from '../../../core/registry/repository.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import type { HubClient } from '../../../delivery/hub/client.ts';
import { parseBranches } from '../files/branches.ts';
import { lockOf } from '../files/lock-files.ts';
import { blaming, hubFiles, pathsIn, patience } from '../files/model-file.ts';
import { stemOf } from '../files/pick.ts';
import { checkGguf, checkTemplate, describeFiles } from '../files/roles.ts';
import { MAIN_BRANCH } from '../files/spec.ts';
import type { Followed, PinFields } from './plan.ts';

export interface PresentFiles {
  digest: string;
  manifest: string;
  where: string;
  /** The commits that have the changed files. */
  commits: string[];
  /** The names of the files that are new. */
  changed: string[];
  warnings: string[];
}

/** A role's file, or the shards of one. */
type Part = [LockedFile, ...LockedFile[]];

/** A branch is asked for once, so that all pins on it move to one commit. */
export class FileFollower {
  readonly #hub: HubClient;
  readonly #heads = new Map<string, Promise<HubRepository>>();

  constructor(hub: HubClient) {
    this.#hub = hub;
  }

  /** Undefined if the hub has none of the files. Those that it does not have stay as they are. */
  async follow(pin: PinFields, { model }: Followed, lock: Lock): Promise<PresentFiles | undefined> {
    const listed = (pin.delivery?.repositories ?? []).flatMap((name) => parseHubRepository(name) ?? []);
    const branches = parseBranches(
      pin.follow ?? '',
      listed.map(({ path }) => path),
    );
    const headOf = ({ path }: HubRepository) => this.#head(path, branches.get(path) ?? MAIN_BRANCH);
    const files: Omit<LockedFile, 'mediaType'>[] = [];
    const [asked, commits, warnings] = [new Set<string>(), new Set<string>(), new Set<string>()];
    const changed: string[] = [];

    for (const part of partsOf(lock)) {
      const [{ role, name }] = part;
      const origin = await this.#originOf(part[0], listed, headOf);
      if (!origin) {
        files.push(...part);
        continue;
      }
      const head = await headOf(origin.repository);
      asked.add(head.name);
      const firsts = successorsOf(origin.path, await pathsIn(this.#hub, head));
      const [first] = firsts;
      if (!first || firsts.length > 1) {
        const state = first ? `has become several models (${firsts.join(', ')}) in` : 'has gone from';
        throw new Error(`${origin.path} ${state} ${head.name}: choose again with 'modelpin pin ${model} --weights'`);
      }
      const shards = await hubFiles(this.#hub, head, first);
      const present = await describeFiles(role, shards);
      if (hashesOf(present) === hashesOf(part)) {
        files.push(...part);
        if (origin.isGone)
          warnings.add(`${origin.repository.name} has gone from the hub: put ${head.name} in its place`);
        continue;
      }
      if (role !== 'template') await checkGguf(role, shards);
      else for (const shard of shards) await checkTemplate(shard);
      files.push(...present);
      commits.add(head.name);
      const fresh = present.filter(({ digest }, at) => digest !== part[at]?.digest).map((file) => file.name);
      changed.push(present.length === part.length ? fresh.join(', ') : `${stemOf(name)}, now in ${countOf(present)}`);
    }
    if (asked.size === 0) return undefined;
    const { digest, text } = commits.size > 0 ? lockOf(files, model) : lock;
    const where = [...(commits.size > 0 ? commits : asked)].join(' and ');
    return { digest, manifest: text, where, commits: [...commits], changed, warnings: [...warnings] };
  }

  /**
   * Each new commit goes before the others of its repository. Of those, one stays for as long as it has a file of these
   * manifests that no commit before it has.
   */
  async repositories(before: readonly string[], commits: readonly string[], locks: readonly string[]) {
    let after = [...new Set(before)];
    for (const head of [...new Set(commits)].flatMap((name) => parseHubRepository(name) ?? [])) {
      const earlier = after.flatMap((name) => parseHubRepository(name) ?? []).filter(({ path }) => path === head.path);
      const lacking = new Set(locks.flatMap((text) => parseLock(text).files));
      const kept: string[] = [];
      for (const commit of [head, ...earlier]) {
        const { size } = lacking;
        for (const file of lacking) if (await this.#pathOf(file, commit)) lacking.delete(file);
        if (lacking.size < size) kept.push(commit.name);
      }
      const names = earlier.map(({ name }) => name);
      after = after.flatMap((name) => (name === names[0] ? kept : names.includes(name) ? [] : name));
    }
    return after;
  }

  #head(path: string, branch: string): Promise<HubRepository> {
    const key = `hf://${path}@${branch}`;
    const head = this.#heads.get(key) ?? this.#hub.resolve(path, branch, patience()).catch(blaming(key));
    this.#heads.set(key, head);
    return head;
  }

  /** Where a file came from. If its commit has gone, the file of that name at the head stands for it. */
  async #originOf(
    file: LockedFile,
    listed: readonly HubRepository[],
    headOf: (repository: HubRepository) => Promise<HubRepository>,
  ): Promise<{ repository: HubRepository; path: string; isGone?: true } | undefined> {
    const gone: HubRepository[] = [];
    for (const repository of listed) {
      const path = await this.#pathOf(file, repository);
      if (path) return { repository, path };
      if (path === null) gone.push(repository);
    }
    for (const repository of gone) {
      const paths = await pathsIn(this.#hub, await headOf(repository));
      const alike = paths.filter((path) => stemOf(posix.basename(path)) === stemOf(file.name));
      const [folder, other] = new Set(alike.map((path) => posix.dirname(path)));
      if (folder && !other) return { repository, path: posix.join(folder, file.name), isGone: true };
    }
    if (!gone[0]) return undefined;
    throw new Error(`${gone[0].name} has gone from the hub, and its branch has no single ${file.name} to follow`);
  }

  /** Null if the commit has gone. */
  async #pathOf(file: LockedFile, repository: HubRepository): Promise<string | null | undefined> {
    try {
      return (await this.#hub.find(repository, file, patience()))?.path;
    } catch (error) {
      return error instanceof DeliveryError && error.reason === 'BlobNotFound' ? null : blaming(repository.name)(error);
    }
  }
}

function partsOf({ files }: Lock): Part[] {
  const groups = Map.groupBy(files, ({ role, name }) => (role === 'adapter' ? `/${shardsOf(name)[0]}` : role));
  return [...groups.values()].flatMap(([first, ...rest]): Part[] => (first ? [[first, ...rest]] : []));
}

/** The same path, or else the first files of the same model in another number of shards. */
function successorsOf(path: string, paths: readonly string[]): string[] {
  if (paths.includes(path)) return [path];
  return paths.filter((each) => each.endsWith('.gguf') && stemOf(each) === stemOf(path) && shardsOf(each)[0] === each);
}

function hashesOf(files: readonly Pick<LockedFile, 'digest'>[]): string {
  return files.map(({ digest }) => digest).join();
}

function countOf({ length }: readonly unknown[]): string {
  return length === 1 ? 'one file' : `${length} shards`;
}
