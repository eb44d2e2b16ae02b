const MARK = '[redacted]';
/** This much of a secret is hidden too, as a message may be cut, or escape a character in the middle of it. */
const FRAGMENT = 6;
/** A shorter secret may be an ordinary word, which a sound reply has a right to hold. */
const DISTINCTIVE = 12;

/** A server's words, less every part of these secrets. */
export function redact(text: string, secrets: readonly string[]): string {
  const hidden = new Uint8Array(text.length);
  for (const secret of secrets) {
    const width = Math.min(FRAGMENT, secret.length);
    for (let at = 0; at + width <= text.length; at++) {
      if (secret.includes(text.slice(at, at + width))) hidden.fill(1, at, at + width);
    }
  }
  return text.replace(/./gs, (unit, at: number) => (hidden[at] ? (hidden[at - 1] ? '' : MARK) : unit));
}

/** Hides whole secrets in a reply, since its fields, such as the version, go on to status and logs. */
export function redactReply(body: Buffer, secrets: readonly string[]): Buffer {
  const echoed = secrets.filter((secret) => secret.length >= DISTINCTIVE && body.includes(secret));
  if (echoed.length === 0) return body;
  return Buffer.from(echoed.reduce((text, secret) => text.replaceAll(secret, MARK), body.toString()));
}
