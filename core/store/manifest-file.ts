// The file under one of Ollama's names: a manifest or, from 0.40, a list with one for each runner.
import { hash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import * as z from 'zod';
import { type Descriptor, descriptor, MAX_MANIFEST_BYTES } from '../registry/manifest.ts';
import { parseObject } from '../util/json.ts';
import { type Stamp, stampOf } from './stamp.ts';
import { explainUnreadable } from './unreadable.ts';

/** A stored manifest with a wrong size still names its blobs. */
const layer = descriptor.extend({ size: z.number().catch(0) });
/** Ollama writes a config with an empty digest where there is none. */
const config = layer.or(z.object({ digest: z.literal('') }).transform(() => undefined)).optional();
const manifestFile = z.object({ config, layers: z.array(layer) });
const listFile = z.object({ manifests: z.array(z.looseObject({})) });

export interface StoredManifest {
  text: string;
  /** The hash of its bytes, which is what Ollama lists. */
  digest: string;
  /** The config and the layers. Undefined if the manifest is in a form that is not known here. */
  layers: Descriptor[] | undefined;
}

export interface StoredName {
  /** The name's own file first, and then the manifests that a list refers to. */
  stamps: Stamp[];
  /** For a list, only the manifests that have been pulled. */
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
      const reference = descriptor.shape.digest.safeParse(child.digest).data;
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
