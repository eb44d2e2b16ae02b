// The lock of a model for llama-server: an OCI manifest in the CNCF's ModelPack form, with a layer for each file.
import * as z from 'zod';
import { type Descriptor, descriptor, digestOf, type Manifest, OCI_MANIFEST_TYPE } from '../registry/manifest.ts';
import { describeIssues, parseObject } from '../util/json.ts';
import { quoted } from '../util/text.ts';

export const ROLES = ['weights', 'projector', 'draft', 'adapter', 'template'] as const;
export type Role = (typeof ROLES)[number];

const ARTIFACT_TYPE = 'application/vnd.cncf.model.manifest.v1+json';
const CONFIG_TYPE = 'application/vnd.cncf.model.config.v1+json';
const WEIGHT_TYPE = 'application/vnd.cncf.model.weight.v1.raw';
const TEMPLATE_TYPE = 'application/vnd.cncf.model.weight.config.v1.raw';
const NAME = 'org.cncf.model.filepath';
const ROLE = 'dev.modelpin.role';

/** A name is one entry of a folder, and stands in an INI file and in llama-server's lists, which use `,;#`. */
const FILE_NAME = /^(?![.\s-])[^/\\,;#:\p{C}\p{Zl}\p{Zp}]+(?<!\s)$/u;
const MAX_NAME_BYTES = 200;
const SHARD = /^(.*)-(\d{5})-of-(\d{5})\.gguf$/s;

export interface LockedFile extends Descriptor {
  role: Role;
  name: string;
}

export interface Lock extends Manifest {
  /** By role. Shards are in their order, and adapters in the order that they are applied. */
  files: LockedFile[];
  /** The text of the config blob, which follows from the files and so needs no source. */
  config: string;
}

const layer = descriptor.extend({ annotations: z.object({ [NAME]: z.string(), [ROLE]: z.enum(ROLES) }) });
const contents = z.object({ artifactType: z.literal(ARTIFACT_TYPE), config: descriptor, layers: z.array(layer) });

/** Only the files go into it, so they give the same digest wherever they came from. Throws as `parseLock` does. */
export function writeLock(given: readonly Omit<LockedFile, 'mediaType'>[]): Lock {
  const files = ROLES.flatMap((role) => given.filter((file) => file.role === role));
  const config = configOf(files);
  const manifest = {
    schemaVersion: 2,
    mediaType: OCI_MANIFEST_TYPE,
    artifactType: ARTIFACT_TYPE,
    config: { mediaType: CONFIG_TYPE, digest: `sha256:${digestOf(config)}`, size: config.length },
    layers: files.map(({ role, name, size, digest }) => ({
      mediaType: role === 'template' ? TEMPLATE_TYPE : WEIGHT_TYPE,
      digest: `sha256:${digest}`,
      size,
      annotations: { [ROLE]: role, [NAME]: name },
    })),
  };
  return parseLock(`${JSON.stringify(manifest, null, 2)}\n`);
}

/** Tells a lock from the manifest of an Ollama model. */
export function isLock(text: string): boolean {
  return parseObject(text)?.artifactType === ARTIFACT_TYPE;
}

/** An error's message is written to follow the words "the manifest". */
export function parseLock(text: string): Lock {
  if (!isLock(text)) throw new Error("is not a lock of files: 'modelpin pin NAME --weights SPEC' writes one");
  const { data, error } = contents.safeParse(parseObject(text));
  if (error) throw new Error(`is not a lock of files (${describeIssues(error.issues)})`);
  const files = data.layers.map(({ annotations, ...blob }) => ({
    ...blob,
    role: annotations[ROLE],
    name: annotations[NAME],
  }));
  checkFiles(files);
  const config = configOf(files);
  if (digestOf(config) !== data.config.digest) throw new Error('has been edited: its config is not that of its files');
  const blobs = new Map([data.config, ...files].map((blob) => [blob.digest, blob]));
  return { text, digest: digestOf(text), blobs: [...blobs.values()], files, config };
}

export function filesOf({ files }: Pick<Lock, 'files'>, role: Role): LockedFile[] {
  return files.filter((file) => file.role === role);
}

export function sizeOf({ files }: Pick<Lock, 'files'>): number {
  return files.reduce((sum, { size }) => sum + size, 0);
}

/** Every file of the model that `path` is a shard of, as llama-server finds them. One file stands for itself. */
export function shardsOf(path: string): string[] {
  const [, stem, , total] = SHARD.exec(path) ?? [];
  if (!total || Number(total) === 0) return [path];
  return Array.from(
    { length: Number(total) },
    (_, at) => `${stem}-${String(at + 1).padStart(5, '0')}-of-${total}.gguf`,
  );
}

function configOf(files: readonly Pick<LockedFile, 'digest'>[]): string {
  const modelfs = { type: 'layers', diffIds: files.map(({ digest }) => `sha256:${digest}`) };
  return JSON.stringify({ descriptor: {}, config: { format: 'gguf' }, modelfs });
}

function checkFiles(files: LockedFile[]): void {
  const seen = new Set<string>();
  for (const { name } of files) {
    if (!FILE_NAME.test(name) || Buffer.byteLength(name) > MAX_NAME_BYTES) {
      const rule = `at most ${MAX_NAME_BYTES} bytes, no / \\ , ; # or :, and no dot, dash or space in front`;
      throw new Error(`names a file ${quoted(name)}, but a name has ${rule}`);
    }
    // Some file systems ignore case.
    const key = name.normalize().toLowerCase();
    if (seen.has(key)) throw new Error(`has two files named ${quoted(name)}`);
    seen.add(key);
  }
  if (filesOf({ files }, 'weights').length === 0) throw new Error('has no weights');
  for (const role of ROLES.filter((each) => each !== 'adapter')) {
    const names = filesOf({ files }, role).map(({ name }) => name);
    const [first] = names;
    if (first && names.join('/') !== shardsOf(first).join('/')) {
      throw new Error(`must have one file as its ${role}, or every shard of one in order`);
    }
  }
}
