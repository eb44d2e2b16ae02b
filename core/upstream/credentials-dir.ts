import { codeOf } from '../util/errors.ts';
import { keepRead } from '../util/follow.ts';
import type { Logger } from '../util/log.ts';
import { requireFolder, type SecretFile, secretsFolder } from '../util/secret-files.ts';
import type { CredentialFile, Credentials } from './credential.ts';

/** NAMESPACE.NAME, which leaves out the kubelet's `..data`. */
const NAME = /^[a-z0-9-]+\./;

/** Reads the folder once. */
export async function readCredentials(folder: string): Promise<Credentials> {
  await requireFolder('--credentials-dir', folder);
  const files = await secretsFolder(folder, NAME).read();
  return (key) => textOf(files.get(key));
}

/** Keeps the folder in memory, so that a request reads no file. A file that is removed is no longer sent. */
export async function followCredentials(folder: string, log: Logger): Promise<Credentials> {
  await requireFolder('--credentials-dir', folder);
  const { files, read } = secretsFolder(folder, NAME);
  const noneIfGone = (error: unknown) => (codeOf(error) === 'ENOENT' ? undefined : Promise.reject(error));
  const current = await keepRead({ files, read: () => read().catch(noneIfGone) }, 'credentials', log);
  return (key) => textOf(current()?.get(key));
}

function textOf(file: SecretFile | undefined): CredentialFile | undefined {
  if (!file || 'problem' in file) return file;
  const text = file.bytes.toString().replace(/[\r\n]+$/, '');
  return text === '' ? { problem: 'is empty' } : { text };
}
