// Finds out early whether a registry takes a model's kind of manifest, and explains a refusal.
import type { Descriptor, Manifest } from '../../core/registry/manifest.ts';
import { parseObject } from '../../core/util/json.ts';
import { DeliveryError, detailsOf } from '../../delivery/error.ts';

export interface TypeCheck {
  /** By digest, so that it gets no tag. */
  push(text: string): Promise<void>;
  remove(text: string): Promise<void>;
  /** Makes sure that the registry has this blob. */
  upload(blob: Descriptor): Promise<void>;
}

/** Throws if the registry would refuse the manifest even with all its blobs there. Other failures show later. */
export async function checkTypes(manifest: Manifest, { push, remove, upload }: TypeCheck): Promise<void> {
  const refusalOf = (text: string): Promise<unknown> => push(text).catch((error: unknown) => error);
  const first = await refusalOf(manifest.text);
  const [config] = manifest.blobs;
  if (!adviceFor(first) || !config) return;
  if (detailsOf(first).status === 415) throw explained(first);
  // Some registries give the same answer for a missing blob as for a wrong type, so ask again with none missing.
  await upload(config);
  const trial = withOneBlob(manifest, config);
  const second = await refusalOf(trial);
  if (adviceFor(second)) throw explained(second);
  if (!second) await remove(trial);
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
