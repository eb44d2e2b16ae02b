// What can be learnt of a model from its registry, without downloading its weights.
import type { Descriptor, Manifest } from '../../core/registry/manifest.ts';
import { requiredBy } from '../../core/registry/requires.ts';
import { withTag } from '../../core/table/model-name.ts';
import { parseObject } from '../../core/util/json.ts';
import { DeliveryError } from '../../delivery/error.ts';
import type { RegistryClient } from '../../delivery/registry/client.ts';
import type { Source } from '../../delivery/sources/source.ts';
import type { PinnableModel } from './draft.ts';
import { repositoryOf, resolveTag, upstreamOf } from './upstream.ts';

/** A GGUF file names its window ahead of its vocabulary, within the first few kilobytes as a rule. */
const HEAD_BYTES = 256 * 1024;
const GGUF_UINT32 = '\x04\0\0\0';
const GGUF_STRING = '\x08\0\0\0';

export async function observePublished(
  registry: RegistryClient,
  name: string,
  repositories: readonly string[],
): Promise<PinnableModel> {
  const model = withTag(name);
  const upstream = upstreamOf(model, repositories);
  const manifest = await resolveTag(registry, upstream, model);
  const source = registry.source(repositoryOf(upstream));
  const weights = layerOf(manifest, 'model');
  const layer = layerOf(manifest, 'params');
  const parameters = layer && parseObject((await headOf(source, layer)).toString());
  const whole = (value: unknown) => (typeof value === 'number' ? Math.floor(value) : undefined);
  return {
    model,
    digest: manifest.digest,
    requires: await requiresOf(source, manifest),
    trainedTokens: weights && trainedTokensOf(await headOf(source, weights)),
    modelfileTokens: whole(parameters?.num_ctx),
    modelfileOutputTokens: whole(parameters?.num_predict),
    lock: { manifest: manifest.text, repositories, published: true },
  };
}

/** Undefined too if the repository lacks the config, which a delivery then reports. */
export async function requiresOf(source: Source, { blobs: [config] }: Manifest): Promise<string | undefined> {
  try {
    return config && requiredBy(await headOf(source, config));
  } catch (error) {
    if (error instanceof DeliveryError && error.reason === 'BlobNotFound') return undefined;
    throw error;
  }
}

function layerOf({ blobs }: Manifest, kind: string): Descriptor | undefined {
  return blobs.find(({ mediaType }) => mediaType === `application/vnd.ollama.image.${kind}`);
}

async function headOf(source: Source, blob: Descriptor): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of source.read(blob, 0, AbortSignal.timeout(120_000))) {
    chunks.push(chunk);
    length += chunk.length;
    if (length >= HEAD_BYTES) break;
  }
  return Buffer.concat(chunks);
}

/** In GGUF a key is followed by its value's type, and a string is preceded by its length in eight bytes. */
function trainedTokensOf(head: Buffer): number | undefined {
  const after = (key: string, type: string): Buffer | undefined => {
    const start = head.indexOf(key + type);
    const value = head.subarray(start + key.length + type.length);
    return start === -1 || value.length < 8 ? undefined : value;
  };
  const text = after('general.architecture', GGUF_STRING);
  const architecture = text?.toString('utf8', 8, 8 + text.readUInt32LE());
  return after(`${architecture}.context_length`, GGUF_UINT32)?.readUInt32LE() || undefined;
}
