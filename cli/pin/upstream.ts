// Where a model's name leads, outside the server.
import { type Manifest, parseManifest } from '../../core/registry/manifest.ts';
import { parseRepository, type Repository } from '../../core/registry/repository.ts';
import { parseName } from '../../core/table/model-name.ts';
import { messageOf } from '../../core/util/errors.ts';
import { deliverySpec } from '../../crds/src/delivery.ts';
import { DeliveryError } from '../../delivery/error.ts';
import type { RegistryClient } from '../../delivery/registry/client.ts';

/** The repository and the tag that `ollama pull` would ask for. */
export function splitName(name: string): { repository: string; tag: string } {
  const { scheme, host, namespace, model, tag } = parseName(name);
  return { repository: `${scheme.toLowerCase() === 'http' ? 'http://' : ''}${host}/${namespace}/${model}`, tag };
}

/** Whether these are all tags of one repository. */
export function shareRepository(models: readonly string[]): boolean {
  return new Set(models.map((model) => identity(splitName(model).repository))).size <= 1;
}

/**
 * The repository whose tag says what is current: the name's own if it is listed, and else the last, since a mirror goes
 * first and has only the tags that it was given. Where the list also serves `others`, it must be named for this model.
 */
export function upstreamOf(model: string, repositories: readonly string[], others: readonly string[] = []): string {
  const own = identity(splitName(model).repository);
  const lastPart = (name: string) => identity(name).replace(/.*\//, '');
  const upstream =
    repositories.find((name) => identity(name) === own) ??
    repositories.findLast((name) => shareRepository([model, ...others]) || lastPart(name) === lastPart(own));
  if (upstream) return upstream;
  throw new Error(`none of the repositories is named for ${model}: add the one that has its tag`);
}

export function repositoryOf(name: string): Repository {
  const repository = parseRepository(name);
  if (repository) return repository;
  throw new Error(`${name} is no repository's name: it must be HOST/PATH`);
}

/** What the model's tag is in this repository now. */
export async function resolveTag(registry: RegistryClient, repository: string, model: string): Promise<Manifest> {
  const { tag } = splitName(model);
  const text = await fetchManifest(registry, repository, tag).catch((cause: unknown) => {
    const advice =
      cause instanceof DeliveryError && cause.reason === 'NoManifest' ? "; check the model's name and tag" : '';
    throw new Error(`${repository}: ${messageOf(cause)}${advice}`, { cause });
  });
  return lockable(text, `${repository}:${tag}`);
}

/** A registry that trickles its answer must not hold a scheduled job for ever. */
export function fetchManifest(registry: RegistryClient, repository: string, reference: string): Promise<string> {
  return registry.manifest(repositoryOf(repository), reference, AbortSignal.timeout(120_000));
}

/** Throws unless a pin can hold this manifest, and a gate deliver it. */
export function lockable(text: string, name: string): Manifest {
  try {
    if (!deliverySpec.safeParse({ manifests: [text] }).success) throw new Error('is too long for a PinnedModel');
    return parseManifest(text);
  } catch (error) {
    throw new Error(`the manifest of ${name} ${messageOf(error)}`);
  }
}

function identity(repository: string): string {
  return repository.toLowerCase().replace(/^https?:\/\//, '');
}
