import { randomUUID } from 'node:crypto';

/** Such as `msg_` and 32 hex digits. OpenAI's own ids for tool calls stay under 40 characters, and so do these. */
export function newId(prefix: string): string {
  return prefix + randomUUID().replaceAll('-', '');
}
