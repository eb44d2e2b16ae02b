import { isLock, type Lock, parseLock } from '../../core/llama/lock.ts';
import { byDigest, type Manifest, parseManifest } from '../../core/registry/manifest.ts';
import { parseRepository, type Repository } from '../../core/registry/repository.ts';
import { canonicalName, parseName } from '../../core/table/model-name.ts';
import { bareDigest } from '../../core/upstream/ollama-api.ts';
import { short } from '../../core/upstream/pin.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { ModelSpec } from '../../crds/src/pinned-model.ts';
import { lockAt, namedDigests } from '../pin/update/plan.ts';

export interface Version {
  manifest: Manifest | Lock;
  /** A registry's garbage collection keeps only what has a tag. */
  tags: string[];
}

/** What to copy for one pin. */
export interface Plan {
  destination: Repository;
  /** The pin's other repositories. */
  sources: string[];
  /** The pin already names the destination. */
  listed: boolean;
  /** The pinned one comes first. */
  versions: Version[];
  /** Why the mirror will lack something. */
  problems: string[];
  warning?: string;
}

/**
 * `tagged` has the digest for each `repository:tag` of earlier plans, and gains this one's. The first pin keeps a tag:
 * two that took turns would move it at every run.
 */
export function planMirror(spec: ModelSpec, to: string, tagged: Map<string, string>): Plan {
  const destination = parseRepository(`${to}/${repositoryName(spec.model)}`);
  if (!destination) throw new Error(`no repository can be named after ${spec.model}`);
  const { manifests = [], repositories = [] } = spec.delivery ?? {};
  const texts = byDigest(manifests);
  const verified = spec.backends.filter(({ unverified }) => !unverified);
  const pinned = new Set([spec, ...verified].flatMap(({ digest }) => (digest ? bareDigest(digest) : [])));
  // Ollama pulls by the model's tag, so its version comes before a lock of files.
  const [main] = [...[...pinned].filter((digest) => !lockAt(spec, digest)), ...pinned];

  const problems: string[] = [];
  const named = namedDigests(spec);
  const versions = [...new Set([...pinned, ...texts.keys()])].flatMap((digest) => {
    try {
      const text = texts.get(digest);
      if (text === undefined) throw new Error("is not in delivery.manifests: add it with 'modelpin pin --lock'");
      if (!named.has(digest)) throw new Error("hashes to none of the pin's digests: see 'modelpin validate'");
      return { manifest: isLock(text) ? parseLock(text) : parseManifest(text), tags: [`digest-${digest}`] };
    } catch (error) {
      problems.push(`${short(digest)}: its manifest ${messageOf(error)}`);
      return [];
    }
  });

  const sources = repositories.filter((name) => {
    const { origin, path } = parseRepository(name) ?? {};
    return origin !== destination.origin || path !== destination.path;
  });
  const plan = { destination, sources, listed: sources.length < repositories.length, versions, problems };
  const version = versions.find(({ manifest }) => manifest.digest === main);
  if (!version) return plan;

  const { tag } = parseName(spec.model);
  const name = `${destination.name}:${tag}`;
  const holder = tagged.get(name) ?? version.manifest.digest;
  if (holder !== main) return { ...plan, warning: `the tag ${tag} stays on ${short(holder)}, of an earlier pin` };
  tagged.set(name, holder);
  version.tags.push(tag);
  return plan;
}

/** A single path segment, in the characters that every registry takes: `hf.co/Ann/Tiny_GGUF:Q4` gives `ann-tiny_gguf`. */
function repositoryName(name: string): string {
  const { namespace, model } = parseName(name.toLowerCase());
  return (canonicalName(name).includes('/') ? `${namespace}-${model}` : model)
    .replace(/[^a-z0-9]{2,}|[^a-z0-9._]/g, '-')
    .replace(/^[._-]|[._-]$/g, '');
}
