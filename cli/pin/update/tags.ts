import { isLock } from '../../../core/llama/lock.ts';
import type { Manifest } from '../../../core/registry/manifest.ts';
import { parseHubRepository } from '../../../core/registry/repository.ts';
import { bareDigest } from '../../../core/upstream/ollama-api.ts';
import { lock, type ManifestSources } from '../lock.ts';
import { requiresOf } from '../published.ts';
import { observe, type ServerUrl } from '../server.ts';
import { lockable, repositoryOf, resolveTag, splitName, upstreamOf } from '../upstream.ts';
import { type Followed, lockAt, namedDigests, type PinFields } from './plan.ts';
import { lastReplacement } from './replaced.ts';

export type TagSources = Omit<ManifestSources, 'server'> & { server?: ServerUrl | undefined };

export interface PresentTag {
  digest: string;
  manifest?: string;
  /** The oldest Ollama that can run it. Looked up only if the tag has moved. */
  requires?: string | undefined;
  /** The repository or server that was asked. */
  where: string;
}

/** Undefined if there is nobody to ask. */
export type TagReader = (pin: PinFields, followed: Followed) => Promise<PresentTag | undefined>;

/** A repository is asked once for each tag, so that pins of one tag move to one digest. */
export function tagReader(sources: TagSources): TagReader {
  const { server, store, registry } = sources;
  const asked = new Map<string, Promise<Manifest>>();

  // No other repository stands in for one that fails: its tag may be older, and would move the pin back.
  async function inRepository(repository: string, { model, digest: pinned }: Followed): Promise<PresentTag> {
    const key = `${repository}:${splitName(model).tag}`;
    const answer = asked.get(key) ?? resolveTag(registry, repository, model);
    asked.set(key, answer);
    const manifest = await answer;
    const { digest, text } = manifest;
    if (isLock(text)) throw new Error(`its tag at ${repository} is a lock of files, which Ollama cannot load`);
    const source = registry.source(repositoryOf(repository));
    const requires = digest === pinned ? undefined : await requiresOf(source, manifest);
    return { digest, manifest: text, requires, where: repository };
  }

  async function onServer(server: ServerUrl, pin: PinFields, { model, digest }: Followed): Promise<PresentTag> {
    const { url } = server;
    const served = await observe(server, model);
    if (served.onLlamaServer) throw new Error(`${url} is a gate before llama-server, which has only what is pinned`);
    const rows = served.manifests?.map((row) => row.digest);
    if (rows?.includes(digest) && rows.every((row) => namedDigests(pin).has(row))) return { digest, where: url };
    if (rows) throw new Error(`it has moved to a list of manifests: take its digests from 'modelpin pin ${model}'`);
    const present = { digest: served.digest, requires: served.requires, where: url };
    if (!pin.delivery) return present;
    if (served.digest !== digest)
      return { ...present, manifest: (await lock(served, [], { ...sources, server })).manifest };
    const kept = store && lastReplacement(store, model, digest);
    if (!kept) return present;
    const where = `${url}, whose gate keeps it as ${kept.name}`;
    return { digest: kept.digest, manifest: lockable(kept.text, model).text, requires: kept.requires, where };
  }

  return async (pin, followed) => {
    const { model } = followed;
    const repositories = (pin.delivery?.repositories ?? []).filter((name) => !parseHubRepository(name));
    // With a store the server comes first: it has a model made with `ollama create` before its mirror can.
    if (server && (store || repositories.length === 0)) return onServer(server, pin, followed);
    if (repositories.length > 0) {
      const others = pin.backends.flatMap((ref, index) =>
        ref.unverified || lockAt(pin, bareDigest(ref.digest ?? pin.digest ?? '')) || followed.backends.includes(index)
          ? []
          : (ref.model ?? pin.model),
      );
      return inRepository(upstreamOf(model, repositories, others), followed);
    }
    // A lock that lists no repository is of a model that no registry has, whatever shares its name there.
    return pin.delivery ? undefined : inRepository(splitName(model).repository, followed);
  };
}
