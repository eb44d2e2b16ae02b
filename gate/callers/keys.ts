import { hash } from 'node:crypto';
import { join } from 'node:path';
import { keepRead } from '../../core/util/follow.ts';
import type { Logger } from '../../core/util/log.ts';
import { requireFolder, type SecretFile, secretsFolder } from '../../core/util/secret-files.ts';

/** A public key is known to everyone, so it must never be found as a secret one. */
export type KeyKind = 'secret' | 'public';

/** Gives the name of a key's holder. A public key is in base64, as OpenSSH writes it. */
export type Keys = (key: string, kind: KeyKind) => string | undefined;

/** A Secret's keys have no other letters. The kubelet's own entries begin with a dot. */
const NAME = /^\w[\w.-]{0,252}$/;
const PUBLIC_KEY_LINE = /^(?:ssh-ed25519\s+)?(AAAAC3NzaC1lZDI1NTE5AAAAI[A-P][A-Za-z0-9+/]{42})(?:\s|$)/;
/** The name of a public key's type, in plain text or at the start of its base64. */
const ANY_PUBLIC_KEY = /ssh-(ed25519|rsa)\s|ecdsa-sha2-|PUBLIC KEY|AAAAC3NzaC1lZDI1NTE5|AAAAB3NzaC1yc2E/;
const PRIVATE_KEY = /PRIVATE KEY-----|^PuTTY-User-Key-File/;

/** One file for each caller. A file that holds no usable key admits nobody, and the other keys still work. */
export async function followKeys(folder: string, log: Logger): Promise<Keys> {
  await requireFolder('--keys-dir', folder);
  const { files, read } = secretsFolder(folder, NAME, log);
  const holders = await keepRead({ files, read: async () => holdersOf(await read(), folder, log) }, 'keys', log);
  return (key, kind) => holders().get(idOf(key, kind));
}

/** A hash, so that the time of a look-up tells nothing of a key. */
function idOf(key: string, kind: KeyKind): string {
  return hash('sha256', `${kind} ${key}`);
}

function holdersOf(secrets: Map<string, SecretFile>, folder: string, log: Logger): Map<string, string> {
  const holders = new Map<string, string>();
  for (const [name, secret] of secrets) {
    const file = join(folder, name);
    const found = 'text' in secret ? keysIn(secret.text.trim()) : secret;
    if ('problem' in found) {
      log.error({ file }, `key ignored: it ${found.problem}`);
      continue;
    }
    for (const id of new Set(found.keys.map((key) => idOf(key, found.kind)))) {
      const twin = holders.get(id);
      if (twin) log.error({ file, holder: twin }, 'key ignored: another file has the same one');
      else holders.set(id, name);
    }
  }
  return holders;
}

/** One secret key, or public keys, one to a line as in OpenSSH's authorized_keys. */
function keysIn(text: string): { kind: KeyKind; keys: string[] } | { problem: string } {
  if (PRIVATE_KEY.test(text))
    return { problem: 'is a private key, which must stay with its owner: use the public one, id_ed25519.pub' };
  if (ANY_PUBLIC_KEY.test(text)) {
    const lines = text.split(/\s*[\r\n]\s*/).filter((line) => !line.startsWith('#'));
    const keys = lines.flatMap((line) => PUBLIC_KEY_LINE.exec(line)?.[1] ?? []);
    if (keys.length > 0 && keys.length === lines.length) return { kind: 'public', keys };
    return { problem: 'must have one whole public key on each line, as ssh-ed25519 AAAA...; no other type can sign' };
  }
  if (/^[!-~]+$/.test(text)) return { kind: 'secret', keys: [text] };
  return { problem: 'must be one line of ASCII with no spaces' };
}
