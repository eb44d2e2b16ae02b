import { keepRead } from '../util/follow.ts';
import type { Logger } from '../util/log.ts';
import { requireFolder, secretsFolder } from '../util/secret-files.ts';
import type { Credentials } from './credential.ts';

/** NAMESPACE.NAME, which leaves out the kubelet's `..data`. */
const NAME = /^[a-z0-9-]+\./;

/** Reads the folder once. */
export async function readCredentials(folder: string): Promise<Credentials> {
  await requireFolder('--credentials-dir', folder);
  const files = await secretsFolder(folder, NAME).read();
  return (key) => files.get(key);
}

/** Keeps the folder in memory, so that a request reads no file. A file that is removed is no longer sent. */
export async function followCredentials(folder: string, log: Logger): Promise<Credentials> {
  await requireFolder('--credentials-dir', folder);
  const files = await keepRead(secretsFolder(folder, NAME, log), 'credentials', log);
  return (key) => files().get(key);
}
