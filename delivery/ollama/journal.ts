// The record of a repair under way, kept in Ollama as a scratch model, and the way back from it.
import { hash } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import * as z from 'zod';
import { hexDigest } from '../../core/registry/digest.ts';
import { digestOf } from '../../core/registry/manifest.ts';
import { parseObject } from '../../core/util/json.ts';
import { isDisposable } from './installed.ts';
import { ORIGINS, ownerOf, REPAIR_OWNER, scratchPath, scratchPathOf, TRANSIT_OWNER, versionName } from './names.ts';
import { type OllamaParts, present } from './presence.ts';
import { holderOf } from './scratch.ts';
import type { OllamaStore } from './store.ts';

const RECORD_TYPE = 'application/vnd.modelpin.repair.v1+json';

const sized = z.object({ digest: hexDigest, size: z.int().min(0) });
/** `blobs` are those of the manifest in `text`. */
const entry = z.object({ name: z.string(), text: z.string(), blobs: z.array(sized) });
/** `copy` is the replacement for `blob`, with more bytes after it. */
const recordSchema = z.object({ blob: sized, copy: sized, names: z.array(entry) });

export type RepairRecord = z.output<typeof recordSchema>;
export type Entry = z.output<typeof entry>;

export type JournalParts = OllamaParts & { store: OllamaStore };

/** Returns the journal's name. The journal keeps every blob of the recorded models, except the corrupt one. */
export async function writeJournal(parts: JournalParts, record: RepairRecord): Promise<string> {
  const { ollama, names } = parts;
  const bytes = Buffer.from(JSON.stringify(record));
  const layer = { mediaType: RECORD_TYPE, digest: hash('sha256', bytes), size: bytes.length };
  await ollama.upload(layer.digest, bytes);
  const others = record.names.flatMap(({ blobs }) => blobs).filter(({ digest }) => digest !== record.blob.digest);
  const text = holderOf(await present(parts, [record.copy, ...others]), layer);
  return names.putManifest(scratchPath(REPAIR_OWNER, layer.digest), text);
}

export async function readJournal({ store }: JournalParts, journal: string): Promise<RepairRecord | undefined> {
  const layer = store.under(journal)[0]?.layers?.find(({ mediaType }) => mediaType === RECORD_TYPE);
  if (!layer || (await store.stateOf(layer.digest)) !== 'sound') return undefined;
  return recordSchema.safeParse(parseObject((await buffer(store.read(layer.digest, layer.size))).toString())).data;
}

/** Puts the blob and the names back. A model that lacks a blob by now stays in a journal until it has it again. */
export async function finishJournal(parts: JournalParts, journal: string, record: RepairRecord): Promise<void> {
  const { ollama, names, store } = parts;
  const { blob, copy } = record;
  if (!(await ollama.hasBlob(blob.digest)) && (await store.stateOf(copy.digest)) === 'sound') {
    await ollama.upload(blob.digest, store.read(copy.digest, blob.size));
  }
  const left: Entry[] = [];
  // Second names first, so that a model has one before it has a name that may be overwritten.
  for (const each of record.names.toSorted((a, b) => Number(!ownerOf(a.name)) - Number(!ownerOf(b.name)))) {
    if (!(await putBack(parts, each))) left.push(each);
  }
  if (left.length > 0 && left.length === record.names.length) return;
  if (left.length > 0) await writeJournal(parts, { ...record, names: left });
  await names.remove(journal);
}

/** False if a model that may exist nowhere else still lacks its name. */
async function putBack(parts: JournalParts, { name, text, blobs }: Entry): Promise<boolean> {
  const { names, store } = parts;
  const digest = digestOf(text);
  const holds = (each: string) => store.under(each).some((manifest) => manifest.digest === digest);
  const taken = store.under(name).some(({ layers }) => layers);
  if (holds(name) || (taken && ORIGINS.some((origin) => holds(versionName(name, digest, origin))))) return true;

  const found = await present(parts, blobs);
  const path = scratchPathOf(name);
  if (path) await names.putManifest(path, holderOf(found));
  else if (found.length === blobs.length) {
    const scratch = await names.putManifest(scratchPath(TRANSIT_OWNER, digest), text);
    const place = taken ? versionName(name, digest, 'replaced') : name;
    // If this fails, the scratch model stays, as it may be all that keeps the new blob.
    await names.copy(scratch, place);
    await names.remove(scratch);
  } else return isDisposable({ name, digest });
  return true;
}
