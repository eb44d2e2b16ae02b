import { hash } from 'node:crypto';
import { join } from 'node:path';
import { keepRead } from '../../core/util/follow.ts';
import type { Logger } from '../../core/util/log.ts';
import { requireFolder, type SecretFile, secretsFolder } from '../../core/util/secret-files.ts';

/** Gives the name of a key's holder. */
export type Keys = (key: string) => string | undefined;

/** A Secret's keys have no other letters. The kubelet's own entries begin with a dot. */
const NAME = /^\w[\w.-]{0,252}$/;

/** One file for each caller. A file that holds no usable key admits nobody, and the other keys still work. */
export async function followKeys(folder: string, log: Logger): Promise<Keys> {
  await requireFolder('--keys-dir', folder);
  const { files, read } = secretsFolder(folder, NAME, log);
  const holders = await keepRead({ files, read: async () => holdersOf(await read(), folder, log) }, 'keys', log);
  return (key) => holders().get(hash('sha256', key));
}

/** By the key's hash, so that the time of a look-up tells nothing of a key. */
function holdersOf(secrets: Map<string, SecretFile>, folder: string, log: Logger): Map<string, string> {
  const holders = new Map<string, string>();
  for (const [name, secret] of secrets) {
    const file = join(folder, name);
    const key = 'text' in secret ? secret.text.trim() : '';
    const twin = holders.get(hash('sha256', key));
    if ('problem' in secret) log.error({ file }, `key ignored: it ${secret.problem}`);
    else if (!/^[!-~]+$/.test(key)) log.error({ file }, 'key ignored: it must be one line of ASCII with no spaces');
    else if (twin) log.error({ file, holder: twin }, 'key ignored: another file has the same one');
    else holders.set(hash('sha256', key), name);
  }
  return holders;
}
