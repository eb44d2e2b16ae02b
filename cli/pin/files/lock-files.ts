// Locks the files that the flags name, and learns of the model from its header.
import { capabilitiesOf, type ModelHeader } from '../../../core/llama/header.ts';
import { type LockedFile, ROLES, type Role, writeLock } from '../../../core/llama/lock.ts';
import type { HubRepository } from '../../../core/registry/repository.ts';
import { FileHashes } from '../../../core/store/file-hashes.ts';
import { messageOf } from '../../../core/util/errors.ts';
import { parseObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';
import type { HubClient } from '../../../delivery/hub/client.ts';
import type { PinnableModel } from '../draft.ts';
import { lockable } from '../upstream.ts';
import { followAnnotations } from './branches.ts';
import { blaming, hubFiles, localFiles, type ModelFile, pathsIn, patience } from './model-file.ts';
import { matchingModels, modelsIn, projectorFor } from './pick.ts';
import { checkGguf, checkTemplate, describeFiles } from './roles.ts';
import type { FileSpec, HubSpec } from './spec.ts';

const MAX_LISTED = 30;

export interface FileFlags {
  weights?: FileSpec;
  /** False leaves out the one that a quantization would bring. */
  projector?: FileSpec | false;
  draft?: FileSpec;
  adapter?: FileSpec[];
  template?: FileSpec;
}

/** A role's file, or the shards of one. */
interface Part {
  role: Role;
  files: ModelFile[];
}

/** `mirrors` go before the hub's repositories. */
export async function lockFiles(
  model: string,
  flags: FileFlags,
  hub: HubClient,
  mirrors: readonly string[] = [],
): Promise<PinnableModel> {
  const specs = ROLES.flatMap((role) => [flags[role] || []].flat().map((spec) => ({ role, spec })));
  const revisions = revisionsOf(specs.map(({ spec }) => spec));
  const commits = new Map<string, HubRepository>();
  const hashes = new FileHashes();
  const parts: Part[] = [];
  const hints: string[] = [];
  try {
    for (const { role, spec } of specs) {
      if (typeof spec === 'string') {
        parts.push({ role, files: localFiles(spec, hashes) });
        continue;
      }
      const { repository, revision } = spec;
      const commit =
        commits.get(repository) ??
        (await hub.resolve(repository, revision, patience()).catch(blaming(`hf://${repository}`)));
      commits.set(repository, commit);
      const paths = await pathsIn(hub, commit);
      const path = spec.path ?? pickModel(paths, spec, hints);
      parts.push({ role, files: await hubFiles(hub, commit, path) });
      const projector = !spec.path && flags.projector === undefined && projectorFor(paths, path);
      if (projector) {
        parts.push({ role: 'projector', files: await hubFiles(hub, commit, projector) });
        hints.push(`${projector} is locked too, as -hf loads it: for a server with --no-mmproj, give --no-projector`);
      }
    }
    const facts = await checkParts(parts, hints);
    const described = await Promise.all(parts.map(({ role, files }) => describeFiles(role, files)));
    const { digest, text } = lockOf(described.flat(), model);
    if (mirrors.length === 0 && specs.some(({ spec }) => typeof spec === 'string')) {
      hints.push(
        "no repository has the files from this machine: put them on the server's volume, or copy them to a " +
          "registry with 'modelpin mirror --dir'",
      );
    }
    const repositories = [...new Set([...mirrors, ...[...commits.values()].map(({ name }) => name)])];
    const lock = { manifest: text, repositories, published: true };
    return { model, digest, lock, hints, annotations: followAnnotations(revisions), ...facts };
  } finally {
    hashes.close();
  }
}

/** Throws unless a pin can hold the lock. */
export function lockOf(files: readonly Omit<LockedFile, 'mediaType'>[], model: string) {
  let text: string;
  try {
    ({ text } = writeLock(files));
  } catch (error) {
    throw new Error(`the lock of ${model} ${messageOf(error)}`);
  }
  return lockable(text, model);
}

/** By ORG/REPO. An update moves all the files of a repository along one branch. */
function revisionsOf(specs: readonly FileSpec[]): Map<string, string> {
  const revisions = new Map<string, string>();
  for (const { repository, revision } of specs.filter((spec) => typeof spec !== 'string')) {
    const other = revisions.get(repository) ?? revision;
    if (other !== revision) throw new Error(`hf://${repository} is given at ${other} and ${revision}: use one for all`);
    revisions.set(repository, revision);
  }
  return revisions;
}

function pickModel(paths: readonly string[], { repository, quant }: HubSpec, hints: string[]): string {
  const [picked, other] = matchingModels(paths, quant);
  if (picked && other) hints.push(`${picked} is locked, as -hf takes it; for another, such as ${other}, give its path`);
  if (picked) return picked;
  const models = modelsIn(paths).map((path) => clip(path));
  if (models.length === 0) throw new Error(`hf://${repository} has no model in GGUF`);
  const rest = models.length > MAX_LISTED ? `, and ${models.length - MAX_LISTED} more` : '';
  throw new Error(`hf://${repository} has no ${quant}: it has ${models.slice(0, MAX_LISTED).join(', ')}${rest}`);
}

/** The weights come first. */
async function checkParts(parts: readonly Part[], hints: string[]) {
  let weights: ModelHeader | undefined;
  let template: string | undefined;
  for (const { role, files } of parts) {
    const [file] = files;
    if (role !== 'template') {
      const header = await checkGguf(role, files);
      weights ??= header;
      if (role === 'adapter' && header.architecture !== weights.architecture)
        throw new Error(`${file?.label} is an adapter for ${header.architecture}, not for ${weights.architecture}`);
    } else if (file) {
      template = await checkTemplate(file);
      if (parseObject(template))
        throw new Error(
          `${file.label} is JSON, and llama-server takes all of it for the template: give only the Jinja`,
        );
    }
  }
  if (weights && weights.purpose !== 'completion') {
    const [kind, flag] = weights.purpose === 'rerank' ? ['a reranker', 'rerank'] : ['an embedding model', 'embeddings'];
    hints.push(`it is ${kind}: unless the server is a router, start it with --${flag}`);
  }
  return { trainedTokens: weights?.trainedTokens, capabilities: weights && capabilitiesOf(weights, [], template) };
}
