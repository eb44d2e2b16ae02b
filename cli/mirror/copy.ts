import { createReadStream } from 'node:fs';
import { Readable } from 'node:stream';
import type { Descriptor } from '../../core/registry/manifest.ts';
import { blobPath } from '../../core/store/manifest-file.ts';
import { formatBytes } from '../../core/util/bytes.ts';
import { codeOf, messageOf } from '../../core/util/errors.ts';
import { Downloader } from '../../delivery/download/download.ts';
import { DeliveryError } from '../../delivery/error.ts';
import type { UploadTarget } from '../../delivery/registry/blob-upload.ts';
import { Uploader } from '../../delivery/registry/uploader.ts';
import type { Source } from '../../delivery/sources/source.ts';
import { count } from '../manifests/problem.ts';
import type { TaskState } from '../progress.ts';
import { checkTypes, explained } from './manifest-types.ts';
import type { Version } from './plan.ts';

/** An upload of less is over too soon to be worth asking first whether the manifest will be taken. */
const CHECK_FIRST_BYTES = 8 * 1024 * 1024;

export interface Copy extends UploadTarget {
  sources: Source[];
}

/** Blobs go first, so that no tag ever names a model that is not whole. Returns what was uploaded, in words. */
export async function copyVersion({ manifest, tags }: Version, copy: Copy, progress: (state: TaskState) => void) {
  const { registry, sources, repository, signal } = copy;
  const uploaded = { blobs: 0, bytes: 0, tags: 0 };
  let [bytesDone, bytesTotal] = [0, 0];
  const show = (status: string): void => progress({ status, bytesDone, bytesTotal });
  const uploader = new Uploader({
    ...copy,
    interrupted: ({ message }) => show(`waiting for ${repository.name}: ${message}`),
  });
  const downloader = new Downloader({
    sources,
    signal,
    progress(_blob, source, bytes) {
      bytesDone = uploaded.bytes + bytes;
      show(`from ${source}`);
    },
    interrupted: (error) => error && show(`waiting for ${error.message}`),
  });

  const missing = new Set<Descriptor>();
  for (const blob of manifest.blobs) {
    if (!(await uploader.patiently(() => registry.hasBlob(repository, blob, signal)))) missing.add(blob);
  }
  for (const { size } of missing) bytesTotal += size;

  async function upload(blob: Descriptor): Promise<void> {
    if (!missing.delete(blob)) return;
    // A lock's config follows from its files, and no source has it.
    const config = 'config' in manifest && blob === manifest.blobs[0] && Buffer.from(manifest.config);
    await uploader.upload(blob, (write) =>
      config ? write(Readable.from([config])) : downloader.download(blob, write),
    );
    uploaded.blobs++;
    uploaded.bytes += blob.size;
  }
  if (bytesTotal >= CHECK_FIRST_BYTES) await checkTypes(manifest, copy, upload);
  for (const blob of missing) await upload(blob);

  for (const tag of tags) {
    // Whatever keeps the tag from being read, the push will either mend or report.
    const present = await registry.manifest(repository, tag, signal).catch(() => undefined);
    if (present === manifest.text) continue;
    const push = (): Promise<void> => registry.pushManifest(repository, tag, manifest.text, signal);
    await uploader.patiently(push).catch((error: unknown) => Promise.reject(explained(error)));
    uploaded.tags++;
  }
  if (uploaded.blobs + uploaded.tags === 0) return 'already there';
  const blobs = `${count(uploaded.blobs, 'blob')} (${formatBytes(uploaded.bytes)})`;
  return `uploaded ${blobs} and ${count(uploaded.tags, 'tag')}`;
}

/** The blobs of an Ollama's store. */
export function storeSource(store: string): Source {
  return {
    name: store,
    async *read({ digest }, start) {
      try {
        yield* createReadStream(blobPath(store, digest), { start, highWaterMark: 1024 * 1024 });
      } catch (error) {
        if (codeOf(error) === 'ENOENT') throw new DeliveryError('BlobNotFound', 'does not have it');
        throw new DeliveryError('SourceError', `cannot be read (${codeOf(error) ?? messageOf(error)})`);
      }
    },
  };
}
