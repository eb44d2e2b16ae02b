import { InvalidArgumentError } from 'commander';
import { HUB_PATH } from '../../../core/registry/repository.ts';

export const MAIN_BRANCH = 'main';

/** The hub's own revisions have slashes. In any other, a slash is written `%2F`. */
const ON_HUB = new RegExp(`^hf://(${HUB_PATH})(?:@(refs/pr/\\d+|[^/:,\\s]+))?(?:/(.+)|:([\\w.-]+))?$`, 's');

export interface HubSpec {
  /** `ORG/REPO` */
  repository: string;
  revision: string;
  /** With neither this nor `quant`, it is the model that `-hf` takes by default. */
  path: string | undefined;
  quant: string | undefined;
}

/** A path on this machine, or a place on the hub. */
export type FileSpec = string | HubSpec;

export function parseWeights(text: string): FileSpec {
  if (text && !/^(hf:|[a-z]+:\/\/)/i.test(text)) return text;
  const [, repository, revision = MAIN_BRANCH, path, quant] = ON_HUB.exec(text) ?? [];
  if (repository) return { repository, revision: revision.replace(/%2F/gi, '/'), path, quant };
  throw new InvalidArgumentError('Give a path, hf://ORG/REPO[@REV]/PATH, or for weights hf://ORG/REPO[@REV]:QUANT.');
}

export function parseFile(text: string): FileSpec {
  const spec = parseWeights(text);
  if (typeof spec === 'string' || spec.path) return spec;
  throw new InvalidArgumentError('Only --weights picks a file: give hf://ORG/REPO[@REV]/PATH.');
}
