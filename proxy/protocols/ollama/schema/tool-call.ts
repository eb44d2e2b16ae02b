import { isObject, type JsonObject } from '../../../../core/util/json.ts';
import type { Tool } from '../../../inference.ts';
import { loopsOnItself, resolveReference } from './loop.ts';

const TYPES = ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'];

/** The schema of `{"name": …, "arguments": …}` for any one of these tools. */
export function callSchema(tools: readonly Tool[]): JsonObject {
  const $defs: JsonObject = {};
  const anyOf = tools.map(({ name, parameters = {} }, index) => {
    const usable = loopsOnItself(parameters) ? {} : parameters;
    const values = { type: 'object', ...structureOf(usable, `tool${index}`, $defs) };
    return {
      type: 'object',
      properties: { name: { const: name }, arguments: values },
      required: ['name', 'arguments'],
    };
  });
  return { anyOf, $defs };
}

/** The schema of `{"name": …}` for one of these tools, or for any name if none is given. */
export function nameSchema(tools: readonly Tool[]): JsonObject {
  const name = tools.length > 0 ? { enum: tools.map(({ name }) => name) } : { type: 'string' };
  return { type: 'object', properties: { name }, required: ['name'] };
}

/**
 * Keeps what gives a value its shape, and moves what it refers to into `$defs`. Patterns and bounds are left out: a
 * tool's schema was never meant to become a grammar, and some of those cannot.
 */
function structureOf(root: JsonObject, prefix: string, $defs: JsonObject): JsonObject {
  const names = new Map<JsonObject, string>();
  const unions = new Map<JsonObject, JsonObject>();

  function refer(target: JsonObject): JsonObject {
    if (!names.has(target)) names.set(target, `${prefix}-${names.size}`);
    return { $ref: `#/$defs/${names.get(target)}` };
  }

  function convert(schema: unknown): JsonObject {
    if (!isObject(schema)) return {};
    const { $ref, allOf, anyOf = schema.oneOf, properties, required, items, additionalProperties: more } = schema;
    const target = typeof $ref === 'string' ? resolveReference($ref, root) : undefined;
    if (isObject(target)) return refer(target);
    if ('const' in schema) return { const: schema.const };
    if (Array.isArray(schema.enum) && schema.enum.length > 0) return { enum: schema.enum };
    if (Array.isArray(allOf) && allOf.length === 1 && !isObject(properties)) return convert(allOf[0]);
    if (Array.isArray(allOf)) {
      // Named like a reference, since a member may hold this very schema.
      if (!unions.has(schema)) unions.set(schema, merged([schema, ...allOf], root));
      return refer(unions.get(schema) ?? {});
    }
    if (Array.isArray(anyOf) && anyOf.length > 0 && !isObject(properties)) {
      return { anyOf: anyOf.map((branch) => convert(isObject(branch) && { type: schema.type, ...branch })) };
    }

    const types = [schema.type].flat().filter((type) => TYPES.includes(String(type)));
    const fields = isObject(properties) ? Object.entries(properties) : undefined;
    return {
      ...(types.length > 0 && { type: types.length > 1 ? types : types[0] }),
      ...(fields && { properties: Object.fromEntries(fields.map(([key, field]) => [key, convert(field)])) }),
      ...(Array.isArray(required) && { required: required.filter((key) => typeof key === 'string') }),
      ...(isObject(items) && { items: convert(items) }),
      ...((more === true || isObject(more)) && { additionalProperties: more === true || convert(more) }),
    };
  }

  const structure = convert(root);
  // The map grows while it is walked, so a chain of references takes no stack.
  for (const [target, name] of names) $defs[name] = convert(target);
  return structure;
}

/** One schema with the type, the properties and the required keys of all of these. */
function merged(members: unknown[], root: JsonObject): JsonObject {
  const all = members
    .map((each) => (isObject(each) && typeof each.$ref === 'string' ? resolveReference(each.$ref, root) : each))
    .filter(isObject);
  const fields = all.flatMap(({ properties }) => (isObject(properties) ? Object.entries(properties) : []));
  return {
    type: all.find(({ type }) => type)?.type,
    ...(fields.length > 0 && {
      properties: Object.fromEntries(fields),
      required: all.flatMap(({ required }) => required ?? []),
    }),
  };
}
