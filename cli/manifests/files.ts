import { readdir, realpath, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf } from '../../core/util/errors.ts';

export const STDIN = '-';

const MANIFEST_NAME = /\.(ya?ml|json)$/i;

export interface InputFile {
  /** As the user would write it: it starts with the path that they gave. */
  path: string;
  /** Named by the user, rather than found in a directory. */
  named: boolean;
  /** The directory of the Helm chart that it was found in. */
  chart?: string | undefined;
}

/** The files that these paths stand for now. An unreadable file is listed too: reading it says why. */
export async function listFiles(paths: string[]): Promise<string[]> {
  return (await findSources(paths)).map(({ path }) => path).filter((path) => path !== STDIN);
}

/**
 * Symlinks are followed, as every file of a mounted ConfigMap is one; going by real paths ends loops and counts each
 * file once. Dot-entries are skipped, which hides the kubelet's `..data` as well as `.git`.
 */
export async function findSources(paths: readonly string[]): Promise<InputFile[]> {
  const sources = new Map<string, InputFile>();
  const walked = new Set<string>();

  async function visit(path: string, named: boolean, chart?: string): Promise<void> {
    const real = path === STDIN ? path : await realpath(path).catch(() => path);
    const kind = path === STDIN ? 'file' : await kindOf(path);
    if (kind === 'directory') return walk(path, real, chart);
    const wanted = named || (kind !== 'other' && MANIFEST_NAME.test(path) && !sources.has(real));
    if (wanted) sources.set(real, { path, named, chart });
  }

  async function walk(path: string, real: string, outer?: string): Promise<void> {
    if (walked.has(real)) return;
    walked.add(real);
    const names = await readdir(path).catch(() => undefined);
    // An unreadable folder may hold manifests, so it must not pass for empty.
    if (!names) sources.set(real, { path, named: true });
    const chart = outer ?? (names?.includes('Chart.yaml') ? path : undefined);
    for (const name of names?.sort() ?? []) {
      if (!name.startsWith('.') && name !== 'node_modules') await visit(join(path, name), false, chart);
    }
  }

  for (const path of paths) await visit(path, true);
  return [...sources.values()];
}

async function kindOf(path: string): Promise<'file' | 'directory' | 'other'> {
  try {
    const stats = await stat(path);
    if (stats.isDirectory()) return 'directory';
    return stats.isFile() ? 'file' : 'other';
  } catch (error) {
    // A dangling link is what the kubelet leaves for a moment when a key is removed.
    return codeOf(error) === 'ENOENT' ? 'other' : 'file';
  }
}
