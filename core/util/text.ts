import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';

const UTF_8 = new TextDecoder('utf-8', { fatal: true });

/**
 * Reads text as editors and shells save it: UTF-8, or UTF-16 with a byte order mark, which is dropped.
 * Other bytes give undefined, since replacing them would change what was written.
 */
export function decodeText(bytes: Uint8Array): string | undefined {
  try {
    const encoding = getBOMEncoding(bytes);
    return (encoding ? new TextDecoder(encoding, { fatal: true }) : UTF_8).decode(bytes);
  } catch {
    return undefined;
  }
}

/** Bounds text that someone else chose, for a message or a log line. */
export function clip(text: string, length = 200): string {
  return text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;
}

/** The items of a list that is written with commas or spaces. */
export function splitList(text: string): string[] {
  return text.split(/[\s,]+/).filter(Boolean);
}

/** Someone else's text, as it stands in a message. */
export function quoted(text: string): string {
  return JSON.stringify(clip(text));
}
