// Keys and signatures as Ollama's command has them.
import { generateKeyPairSync, sign } from 'node:crypto';

/** OpenSSH's encoding: each field follows its length. */
const fields = (...parts) =>
  Buffer.concat(parts.flatMap((part) => [Buffer.from([0, 0, part.length >> 8, part.length & 255]), Buffer.from(part)]));

export const nowSeconds = () => Math.floor(Date.now() / 1000);

/** `line` is the text of id_ed25519.pub, and `pem` a private key that Ollama's command reads. */
export function sshKey() {
  const { publicKey, privateKey } = generateKeyPairSync('ed25519');
  const blob = fields('ssh-ed25519', Buffer.from(publicKey.export({ format: 'jwk' }).x, 'base64url')).toString(
    'base64',
  );
  return {
    blob,
    line: `ssh-ed25519 ${blob} ana@laptop\n`,
    pem: privateKey.export({ format: 'pem', type: 'pkcs8' }),
    /** Gives what sends that very request, each time it is called. */
    signed(method, path, ts = nowSeconds()) {
      const signature = sign(null, Buffer.from(`${method},${path}?ts=${ts}`), privateKey).toString('base64');
      const authorization = `${blob}:${signature}`;
      const send = (client, body, headers) =>
        client.call(`${path}?ts=${ts}`, body, { method, headers: { authorization, ...headers } });
      return Object.assign(send, { authorization, ts });
    },
  };
}
