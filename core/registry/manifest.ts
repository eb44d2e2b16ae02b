import { hash } from 'node:crypto';
import * as z from 'zod';
import { bareDigest } from '../upstream/ollama-api.ts';
import { describeIssues, parseObject } from '../util/json.ts';
import { HEX_DIGEST } from './digest.ts';

export const MANIFEST_TYPE = 'application/vnd.docker.distribution.manifest.v2+json';
export const OCI_MANIFEST_TYPE = 'application/vnd.oci.image.manifest.v1+json';
/** Docker's type for a config, which Ollama uses, and OCI's. */
export const CONFIG_TYPE = /\.(container\.image|image\.config)\.v1\+json$/;
/** The size that the distribution spec asks every client to take. */
export const MAX_MANIFEST_BYTES = 4 * 1024 * 1024;

export const descriptor = z.object({
  mediaType: z.string(),
  digest: z
    .string()
    .regex(new RegExp(`^sha256:${HEX_DIGEST}$`))
    .transform(bareDigest),
  size: z.int().min(0),
});
const contents = z.object({ config: descriptor, layers: z.array(descriptor) });

/** One blob. Its digest has no `sha256:`. */
export type Descriptor = z.output<typeof descriptor>;

export interface Manifest {
  text: string;
  /** The hash of the text, which is what Ollama lists. */
  digest: string;
  /** The config, then the layers, each once. */
  blobs: Descriptor[];
}

export function digestOf(text: string): string {
  return hash('sha256', text);
}

export function byDigest(manifests: readonly string[] = []): Map<string, string> {
  return new Map(manifests.map((text) => [digestOf(text), text]));
}

/** An index, which names one manifest for each runner or platform. */
export function isIndex(text: string): boolean {
  return Array.isArray(parseObject(text)?.manifests);
}

/** An error's message is written to follow the words "the manifest". */
export function parseManifest(text: string): Manifest {
  if (isIndex(text)) throw new Error('is a list of manifests, which cannot be delivered');
  const json = parseObject(text);
  if (!json) throw new Error('is not a JSON object');
  const { data, error } = contents.safeParse(json);
  if (error) throw new Error(`is not a model's (${describeIssues(error.issues)})`);
  const blobs = new Map([data.config, ...data.layers].map((blob) => [blob.digest, blob]));
  return { text, digest: digestOf(text), blobs: [...blobs.values()] };
}
