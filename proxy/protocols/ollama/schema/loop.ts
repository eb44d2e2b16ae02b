import { isObject, type JsonObject } from '../../../../core/util/json.ts';

/**
 * Whether a JSON schema can come back to itself without passing through an object or an array. Such a schema makes a
 * left-recursive grammar, on which llama.cpp's runner crashes, taking every request that it is serving along.
 */
export function loopsOnItself(root: JsonObject): boolean {
  const cleared = new Set<JsonObject>();
  const open = new Set<JsonObject>();
  // A stack, not recursion: a chain of references can be as long as the body.
  const stack = everyReference(root).map((schema) => ({ schema, entering: true }));
  for (let top = stack.pop(); top; top = stack.pop()) {
    const { schema, entering } = top;
    if (!entering) {
      open.delete(schema);
      cleared.add(schema);
    } else if (open.has(schema)) {
      return true;
    } else if (!cleared.has(schema)) {
      open.add(schema);
      stack.push({ schema, entering: false });
      for (const next of alternatives(schema, root)) stack.push({ schema: next, entering: true });
    }
  }
  return false;
}

/** The schemas that apply to the very same value. */
function alternatives({ $ref, anyOf, oneOf, allOf }: JsonObject, root: JsonObject): JsonObject[] {
  return [typeof $ref === 'string' ? resolveReference($ref, root) : undefined, anyOf, oneOf, allOf]
    .flat()
    .filter(isObject);
}

export function resolveReference(reference: string, root: JsonObject): unknown {
  if (!reference.startsWith('#')) return undefined;
  const keys = reference.split('/').slice(1);
  return keys.reduce<unknown>((node, key) => {
    const name = key.replaceAll('~1', '/').replaceAll('~0', '~');
    return typeof node === 'object' && node !== null && Object.hasOwn(node, name)
      ? (node as JsonObject)[name]
      : undefined;
  }, root);
}

function everyReference(value: unknown, found: JsonObject[] = []): JsonObject[] {
  if (isObject(value) && typeof value.$ref === 'string') found.push(value);
  if (typeof value === 'object' && value !== null)
    for (const child of Object.values(value)) everyReference(child, found);
  return found;
}
