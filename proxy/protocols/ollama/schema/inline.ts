import { unescape as percentDecoded } from 'node:querystring';
import { type UpstreamError, unsupported } from '../../../../core/upstream/error.ts';
import { isObject, type JsonObject } from '../../../../core/util/json.ts';
import { clip } from '../../../../core/util/text.ts';
import { resolveReference } from './loop.ts';

/** Leaves room for the request around the schema, within the 64 levels of JSON that modelpin reads. */
const MAX_DEPTH = 48;

/** Keywords that hold a schema or a list of them, and those that map names to schemas. The rest hold data. */
const HOLDS_SCHEMAS =
  /^((any|one|all)Of|items|(prefix|additional|unevaluated)Items|(additional|unevaluated)Properties|propertyNames|contains|not|if|then|else)$/;
const MAPS_TO_SCHEMAS = /^(properties|patternProperties|dependentSchemas)$/;

/**
 * The schema with each `$ref` replaced by its target. A recursive target is written once, and its other uses name it in
 * their descriptions. Throws an UpstreamError if the copies would overdraw `budget` or nest too deeply.
 */
export function inlineReferences(root: JsonObject, budget: { bytes: number }): JsonObject {
  const open = new Map([[root, '#']]);
  const recursive = new Map<JsonObject, string>();
  let [resolved, unresolved] = [false, false];

  function convert(schema: JsonObject, depth: number): JsonObject {
    const { $ref, ...siblings } = schema;
    const own = mapValues(siblings, (value, key) => {
      if (HOLDS_SCHEMAS.test(key)) return within(value, depth + 1);
      return MAPS_TO_SCHEMAS.test(key) && isObject(value) ? mapValues(value, (each) => within(each, depth + 2)) : value;
    });
    return typeof $ref === 'string' ? mergeSchemas([follow($ref, depth), own]) : own;
  }

  function within(value: unknown, depth: number): unknown {
    if (Array.isArray(value)) return value.map((each) => within(each, depth + 1));
    return isObject(value) ? convert(value, depth) : value;
  }

  function follow(reference: string, depth: number): JsonObject {
    const target = targetOf(reference, root);
    if (target === true) return {};
    if (!isObject(target)) {
      unresolved = true;
      return { description: `Follows the schema ${reference}.` };
    }
    resolved = true;
    const name = recursive.get(target) ?? open.get(target);
    if (name) {
      recursive.set(target, name);
      const type = typeof target.type === 'string' ? { type: clip(target.type) } : {};
      return { ...type, description: `Follows the schema ${name}.` };
    }
    budget.bytes -= JSON.stringify(target).length;
    if (budget.bytes < 0) throw tooComplex('grows too large', reference);
    if (depth > MAX_DEPTH || open.size > MAX_DEPTH) throw tooComplex('is nested too deeply', reference);
    open.set(target, clip(reference, 200));
    const copy = convert(target, depth);
    open.delete(target);
    return labelled(target, copy);
  }

  function labelled(source: JsonObject, copy: JsonObject): JsonObject {
    const name = recursive.get(source);
    return name ? mergeSchemas([copy, { description: `This is the schema ${name}.` }]) : copy;
  }

  const inlined = labelled(root, convert(root, 0));
  const { $defs: _defs, definitions: _definitions, ...rest } = inlined;
  // The model may still find among the definitions what a reference of another form, such as an anchor, means.
  return resolved && !unresolved ? rest : inlined;
}

/** One schema with the fields, alternatives and descriptions of all. For any other keyword, the last one wins. */
export function mergeSchemas(schemas: JsonObject[]): JsonObject {
  return mergeByKey(schemas, (values, key) => {
    if (key === 'description') return [...new Set(values)].filter((text) => typeof text === 'string').join('\n');
    if (/^(required|(any|one|all)Of)$/.test(key)) return [...new Set(values.flat())];
    if (!values.every(isObject)) return values.at(-1);
    if (key === 'properties') return mergeByKey(values, (fields) => mergeSchemas(fields.filter(isObject)));
    return key === 'items' ? mergeSchemas(values) : values.at(-1);
  });
}

export function mapValues(object: JsonObject, change: (value: unknown, key: string) => unknown): JsonObject {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}

function mergeByKey(objects: JsonObject[], merge: (values: unknown[], key: string) => unknown): JsonObject {
  const byKey = Map.groupBy(objects.flatMap(Object.entries<unknown>), ([key]) => key);
  return mapValues(Object.fromEntries(byKey), (_, key) => {
    const values = byKey.get(key)?.map(([, value]) => value) ?? [];
    return values.length > 1 ? merge(values, key) : values[0];
  });
}

/** A pointer should be percent-encoded, but many generators write names as they are. */
function targetOf(reference: string, root: JsonObject): unknown {
  if (!/^#(\/|$)/.test(reference)) return undefined;
  return resolveReference(reference, root) ?? resolveReference(percentDecoded(reference), root);
}

function tooComplex(fault: string, reference: string): UpstreamError {
  return unsupported(
    `tools: Ollama needs each $ref written out, and then a schema ${fault}. Simplify that schema`,
    clip(reference),
  );
}
