// Ollama's own command as a client. It can send no key, and signs its requests instead under OLLAMA_AUTH=1.
import type { IncomingHttpHeaders, IncomingMessage } from 'node:http';

/** Ollama's libraries for Python and JavaScript begin with `ollama-python/` and `ollama-js/`. */
const USER_AGENT = /^ollama\/\S+ \(\S+ \S+\) Go\//;
/** The public key as OpenSSH writes it, which starts with the length of its type's name, and then the signature. */
const SIGNED = /^(AAAA[^\s:]+):(\S+)$/;

export function isOllamaCommand(headers: IncomingHttpHeaders): boolean {
  return USER_AGENT.test(headers['user-agent'] ?? '');
}

/** Both are in base64. */
export function offeredSignature(headers: IncomingHttpHeaders): { publicKey: string; signature: string } | undefined {
  const [, publicKey, signature] = SIGNED.exec(headers.authorization ?? '') ?? [];
  return publicKey && signature ? { publicKey, signature } : undefined;
}

/** Every command begins with this call, to see that a server is there. */
export function isHeartbeat({ method, url = '' }: IncomingMessage): boolean {
  return method === 'HEAD' && /^\/(\?|$)/.test(url);
}
