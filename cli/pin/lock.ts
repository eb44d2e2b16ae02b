import { isLock } from '../../core/llama/lock.ts';
import { digestOf } from '../../core/registry/manifest.ts';
import { lookUp } from '../../core/store/manifests.ts';
import { MANIFESTS_PATH } from '../../core/table/delivery.ts';
import { short } from '../../core/upstream/pin.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { messageOf } from '../../core/util/errors.ts';
import { ORIGINS, versionName } from '../../delivery/ollama/names.ts';
import type { RegistryClient } from '../../delivery/registry/client.ts';
import { printable } from '../printable.ts';
import { askServer, type ServedModel, type ServerUrl } from './server.ts';
import { fetchManifest, lockable, splitName } from './upstream.ts';

/** A pin's `delivery`, for one digest. */
export interface Lock {
  manifest: string;
  repositories: readonly string[];
  /** Whether a repository was seen to have the manifest. */
  published: boolean;
}

export interface ManifestSources {
  server: ServerUrl;
  store?: string | undefined;
  registry: RegistryClient;
}

interface Place {
  name: string;
  published?: boolean;
  /** The manifests that this place has under the model's name. */
  read(): Promise<string[]>;
}

/** Finds the bytes behind the digest that the server lists. Ollama's own API does not give them. */
export async function lock(
  { model, digest, manifests }: ServedModel,
  repositories: readonly string[],
  sources: ManifestSources,
): Promise<Lock> {
  if (manifests) throw new Error(`${model} is a list of manifests, which cannot be delivered`);
  const tried: string[] = [];
  for (const { name, read, published = false } of placesOf(model, digest, repositories, sources)) {
    const texts = await read().catch((error: unknown) => {
      tried.push(`${name}: ${messageOf(error)}`);
      return [];
    });
    const text = texts.find((each) => digestOf(each) === digest);
    if (text !== undefined) return { manifest: lockable(text, model).text, repositories, published };
    tried.push(...texts.map((other) => `${name}: the tag has moved to ${short(digestOf(other))}`));
  }
  throw new Error(
    [
      `found no manifest for ${model} at ${short(digest)}:`,
      ...tried.map((line) => `  ${printable(line)}`),
      "Give --store with the server's models folder, such as ~/.ollama/models, or the --url of its gate.",
      "If the model was made with 'ollama create', then also copy it to a registry with 'modelpin mirror'.",
    ].join('\n'),
  );
}

function placesOf(model: string, digest: string, repositories: readonly string[], sources: ManifestSources): Place[] {
  const { store, server, registry } = sources;
  const inRepository = async (repository: string): Promise<string[]> => {
    const [tagged] = await Promise.allSettled([fetchManifest(registry, repository, splitName(model).tag)]);
    if (tagged.status === 'fulfilled' && digestOf(tagged.value) === digest) return [tagged.value];
    // Ollama's registry gives no manifest by digest, but others keep one after its tag has moved.
    const kept = await fetchManifest(registry, repository, `sha256:${digest}`).catch(() => undefined);
    if (kept !== undefined) return [kept];
    if (tagged.status === 'rejected') throw tagged.reason;
    return [tagged.value];
  };
  return [
    ...(store ? [{ name: store, read: () => inStore(store, model, digest) }] : []),
    { name: server.url, read: () => atGate(model, server) },
    ...repositories.map((name) => ({ name, published: true, read: () => inRepository(name) })),
  ];
}

/** Looks in any layout, and under the second names too, since a gate may have moved the version there. */
async function inStore(store: string, model: string, digest: string): Promise<string[]> {
  const { manifests, problem } = lookUp(store, model);
  const kept = ORIGINS.flatMap((origin) => lookUp(store, versionName(model, digest, origin)).manifests);
  if (manifests.length + kept.length === 0) throw new Error(problem ?? 'has no such model');
  return [...manifests, ...kept].map(({ text }) => text);
}

/** The lock of files that a gate before llama-server has for the digest that it lists. Undefined for an Ollama. */
export async function filesAtGate(served: ServedModel, server: ServerUrl): Promise<string | undefined> {
  const { model, digest, runtime, onLlamaServer } = served;
  // Either server says 0.0.0 if its build has no number.
  if (!onLlamaServer && runtime !== '0.0.0') return undefined;
  const [text] = await atGate(model, server).catch(() => []);
  if (text !== undefined && digestOf(text) === digest) return isLock(text) ? text : undefined;
  if (!onLlamaServer) return undefined;
  throw new Error(
    `${server.url} is a gate before llama-server, and gives no lock of ${model}: ` +
      `lock its files with 'modelpin pin ${model} --weights SPEC'`,
  );
}

async function atGate(model: string, server: ServerUrl): Promise<string[]> {
  const request = { method: 'GET', path: `${MANIFESTS_PATH}/${model}` } as const;
  const { status, body } = await askServer(server, (connection) => readReply(connection, request));
  if (status !== 200)
    throw new Error(status === 404 ? 'gives no manifest, as only a gate with a store does' : `answered ${status}`);
  return [body.toString()];
}
