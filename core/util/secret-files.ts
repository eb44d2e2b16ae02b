// Secrets on disk: a single file, or a folder with a file for each, as the kubelet mounts a Secret.
import { readdir, readFile, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { codeOf } from './errors.ts';
import type { Followed } from './follow.ts';

/** Servers take no longer header. */
const MAX_BYTES = 16 * 1024;

export type SecretFile = { bytes: Buffer } | { problem: string };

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

/** The files whose names match, by name. */
export function secretsFolder(folder: string, names: RegExp): Followed<Map<string, SecretFile>> {
  /** Leaves out a link to nothing, which would hide changes to the other files. */
  async function files(): Promise<string[]> {
    const paths = (await readdir(folder)).filter((name) => names.test(name)).map((name) => join(folder, name));
    const stats = await Promise.all(paths.map((path) => stat(path).catch(() => undefined)));
    return paths.filter((_, at) => stats[at]?.isFile());
  }

  async function read(): Promise<Map<string, SecretFile>> {
    const secrets = new Map<string, SecretFile>();
    for (const path of await files()) secrets.set(basename(path), await readSecret(path));
    return secrets;
  }

  return { files, read };
}

async function readSecret(path: string): Promise<SecretFile> {
  try {
    if ((await stat(path)).size > MAX_BYTES) return { problem: `is over ${MAX_BYTES} bytes` };
    return { bytes: await readFile(path) };
  } catch (error) {
    return { problem: `cannot be read (${codeOf(error)})` };
  }
}
