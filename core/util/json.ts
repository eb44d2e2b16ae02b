import { parseExact, parseMessage } from './exact-json.ts';

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** For text from a peer. The parser's own error quotes the input, so it must not travel on. */
export function parseObject(text: string, parse = parseMessage): JsonObject | undefined {
  try {
    const value: unknown = parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** A tool call's arguments, from the string that holds them. */
export function parseArguments(text: string): JsonObject | undefined {
  return parseObject(text, parseExact);
}

/** JSON for a parser that refuses half of a surrogate pair. Each becomes U+FFFD, as Ollama reads it. */
export function wellFormedJson(value: object): string {
  const text = JSON.stringify(value);
  // Only a lone half is written as an escape.
  if (!text.includes('\\ud')) return text;
  return text.replace(/\\(?:\\|ud[89a-f]..)/g, (found) => (found.length > 2 ? '\ufffd' : found));
}

/** `['spec', 'backends', 0, 'name']` as `spec.backends[0].name`. */
export function formatPath(path: readonly PropertyKey[]): string {
  return path
    .map((key, index) => (typeof key === 'number' ? `[${key}]` : `${index > 0 ? '.' : ''}${String(key)}`))
    .join('');
}

/** The first few of a schema's complaints, each with its field. */
export function describeIssues(
  issues: readonly { path: PropertyKey[]; message: string }[],
  root: PropertyKey[] = [],
): string {
  return issues
    .slice(0, 3)
    .map(({ path, message }) => `${formatPath([...root, ...path])}: ${message}`)
    .join('; ');
}
