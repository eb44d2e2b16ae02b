// Secrets on disk: a single file, or a folder with a file for each, as the kubelet mounts a Secret.
import { readdir, readFile, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { codeOf } from './errors.ts';
import type { Followed } from './follow.ts';
import type { Logger } from './log.ts';
import { decodeText } from './text.ts';

/** Servers take no longer header. */
const MAX_BYTES = 16 * 1024;
const NOT_TEXT = 'is not UTF-8 text: save it as UTF-8';

export type SecretFile = { text: string } | { problem: string };

/** The text as a clean file would hold it, with LF line ends. `name` is for the message if it is no text. */
export function secretText(bytes: Buffer, name: string): string {
  const text = decodeText(bytes);
  if (text === undefined) throw new Error(`${name} ${NOT_TEXT}`);
  return text.replace(/\r\n?/g, '\n');
}

/** `what` is the file's name in messages, such as its flag. */
export function secretFile<T>(what: string, path: string, parse: (bytes: Buffer) => T): Followed<T> {
  const unreadable = (error: unknown) => Promise.reject(new Error(`cannot read ${what} ${path} (${codeOf(error)})`));
  return { files: () => [path], read: () => readFile(path).then(parse, unreadable) };
}

/** At the start, a folder that cannot be read is more likely a wrong flag than an empty Secret. */
export async function requireFolder(flag: string, folder: string): Promise<void> {
  await readdir(folder).catch((error: unknown) => {
    throw new Error(`cannot read the folder ${flag} ${folder} (${codeOf(error)})`);
  });
}

/** The files whose names match. A folder that is missing or unreadable counts as empty, so its secrets stop working. */
export function secretsFolder(folder: string, names: RegExp, log?: Logger): Followed<Map<string, SecretFile>> {
  /** Leaves out a link to nothing, which would hide changes to the other files. */
  async function files(): Promise<string[]> {
    const paths = (await readdir(folder)).filter((name) => names.test(name)).map((name) => join(folder, name));
    const stats = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
    return paths.filter((_, at) => stats[at]?.isFile());
  }

  async function read(): Promise<Map<string, SecretFile>> {
    const secrets = new Map<string, SecretFile>();
    const paths = await files().catch((error: unknown) => {
      if (isOutOfDescriptors(error)) throw error;
      log?.error({ folder, problem: codeOf(error) }, 'cannot read the folder; none of its secrets is used');
      return [];
    });
    for (const path of paths) secrets.set(basename(path), await readSecret(path));
    return secrets;
  }

  return { files, read };
}

async function readSecret(path: string): Promise<SecretFile> {
  try {
    if ((await stat(path)).size > MAX_BYTES) return { problem: `is over ${MAX_BYTES} bytes` };
    const text = decodeText(await readFile(path))?.replace(/[\r\n]+$/, '');
    if (text === undefined) return { problem: NOT_TEXT };
    return text === '' ? { problem: 'is empty' } : { text };
  } catch (error) {
    if (isOutOfDescriptors(error)) throw error;
    return { problem: `cannot be read (${codeOf(error)})` };
  }
}

/** Running out of descriptors says nothing about the files, so the read fails as a whole and is tried again. */
function isOutOfDescriptors(error: unknown): boolean {
  return codeOf(error) === 'EMFILE' || codeOf(error) === 'ENFILE';
}
