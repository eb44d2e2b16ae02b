// Finds out early whether a registry takes a model's kind of manifest, and explains a refusal.
import { type Descriptor, digestOf, type Manifest } from '../../core/registry/manifest.ts';
import { parseObject } from '../../core/util/json.ts';
import { DeliveryError, detailsOf } from '../../delivery/error.ts';
import type { UploadTarget } from '../../delivery/registry/blob-upload.ts';

/** Makes sure that the registry has this blob. */
type Upload = (blob: Descriptor) => Promise<void>;

/** Throws if the registry would refuse the manifest even with all its blobs there. Other failures show later. */
export async function checkTypes(manifest: Manifest, target: UploadTarget, upload: Upload): Promise<void> {
  const { registry, repository, signal } = target;
  // Pushed by digest, so that the manifest gets no tag.
  const refusalOf = (text: string): Promise<unknown> =>
    registry.pushManifest(repository, `sha256:${digestOf(text)}`, text, signal).catch((error: unknown) => error);
  const first = await refusalOf(manifest.text);
  const [config] = manifest.blobs;
  if (!adviceFor(first) || !config) return;
  if (detailsOf(first).status === 415) throw explained(first);
  // Some registries give the same answer for a missing blob as for a wrong type, so ask again with none missing.
  await upload(config);
  const trial = withOneBlob(manifest, config);
  const second = await refusalOf(trial);
  if (adviceFor(second)) throw explained(second);
  // Many registries allow no deletes. Garbage collection removes a manifest that has no tag.
  if (!second) await registry.removeManifest(repository, `sha256:${digestOf(trial)}`, signal).catch(() => {});
}

/** A registry's refusal of a manifest whose blobs it has, with what can be done about it. */
export function explained(error: unknown): unknown {
  const advice = adviceFor(error);
  return advice && error instanceof DeliveryError
    ? new DeliveryError(error.reason, `${error.message}: ${advice}`)
    : error;
}

function adviceFor(error: unknown): string | undefined {
  const { status, code = 'MANIFEST_INVALID' } = detailsOf(error);
  if (status === 415) {
    return 'it does not take manifests of this type, and another would change the digest. For zot, add "docker2s2" to http.compat';
  }
  if (status !== 400 || !['MANIFEST_INVALID', 'UNSUPPORTED'].includes(code)) return undefined;
  return "it may not take Ollama's types of layer, as Quay does not, and others would change the digest. Use another registry";
}

/** The same types, each naming this blob. */
function withOneBlob({ text, blobs }: Manifest, { digest, size }: Descriptor): string {
  const [config, ...layers] = blobs.map(({ mediaType }) => ({ mediaType, digest: `sha256:${digest}`, size }));
  const oneOfEach = new Map(layers.map((layer) => [layer.mediaType, layer]));
  return JSON.stringify({ ...parseObject(text), config, layers: [...oneOfEach.values()] });
}
