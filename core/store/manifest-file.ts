// The file under one of Ollama's names: a manifest or, from 0.40, a list with one for each runner.
import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import type { Descriptor } from '../registry/manifest.ts';
import { bareDigest } from '../upstream/ollama-api.ts';
import { parseObject } from '../util/json.ts';
import { type Stamp, stampOf } from './stamp.ts';
import { explainUnreadable } from './unreadable.ts';

const MAX_MANIFEST_BYTES = 4 * 1024 * 1024;

const digest = z
  .string()
  .regex(/^sha256:[0-9a-f]{64}$/)
  .transform(bareDigest);
const layer = z.object({ mediaType: z.string(), digest, size: z.number().catch(0) });
/** Ollama writes a config with an empty digest where there is none. */
const config = layer.or(z.object({ digest: z.literal('') }).transform(() => undefined)).optional();
const manifestFile = z.object({ config, layers: z.array(layer) });
const listFile = z.object({ manifests: z.array(z.looseObject({})) });

export interface StoredManifest {
  text: string;
  /** Of its bytes, which is what Ollama lists. */
  digest: string;
  /** With the config. Undefined if the manifest is in a form that is not known here. */
  layers: Descriptor[] | undefined;
}

export interface StoredName {
  /** Of the name's own file first, and then of the manifests that a list refers to. */
  stamps: Stamp[];
  /** Of a list, only those that have been pulled. */
  manifests: StoredManifest[];
  problem?: string | undefined;
}

export function blobPath(store: string, digest: string): string {
  return join(store, 'blobs', `sha256-${digest}`);
}

export function readName(store: string, path: string): StoredName {
  const stamp = stampOf(path);
  const stamps = [stamp];
  let reading = path;
  try {
    const bytes = read(stamp);
    const children = listFile.safeParse(parseObject(bytes.toString())).data?.manifests;
    const files = children?.flatMap((child) => {
      const reference = digest.safeParse(child.digest).data;
      if (!reference) return Buffer.from(JSON.stringify(child));
      const blob = stampOf(blobPath(store, reference));
      stamps.push(blob);
      reading = blob.path;
      return blob.value ? read(blob) : [];
    });
    return { stamps, manifests: (files ?? [bytes]).map(storedManifest) };
  } catch (error) {
    return { stamps, manifests: [], problem: explainUnreadable(reading, error) };
  }
}

export function storedManifest(bytes: Buffer): StoredManifest {
  const text = bytes.toString();
  const { data } = manifestFile.safeParse(parseObject(text));
  return { text, digest: hash('sha256', bytes), layers: data && [data.config ?? [], data.layers].flat() };
}

function read({ path, size }: Stamp): Buffer {
  if (size > MAX_MANIFEST_BYTES) throw new Error('too large for a manifest');
  return readFileSync(path);
}
