import { isObject, type JsonObject } from '../../../../core/util/json.ts';
import type { Tool } from '../../../inference.ts';
import { inlineReferences, mapValues, mergeSchemas } from './inline.ts';

// Of a tool's schema, Ollama keeps `type`, `description`, `enum`, `required`, `properties`, `anyOf` and all that is under
// `items`. Fields that are declared in any other way never reach the prompt, so they are moved to those keywords.

/** References can multiply a schema, and the copies are not charged to the request's memory. */
const MAX_GROWTH = 32;
const MAX_ADDED_BYTES = 1024 * 1024;

/** Keywords that can declare fields, and have no counterpart that Ollama keeps. */
const DROPPED = ['oneOf', 'prefixItems', 'additionalProperties', 'patternProperties', 'dependentSchemas'];
const CONDITIONS = ['if', 'then', 'else'];

/** The tools in a form that Ollama shows to the model. A second call changes nothing. Throws as `inlineReferences`. */
export function toolsForOllama(tools: readonly Tool[]): Tool[] {
  const size = JSON.stringify(tools).length;
  const budget = { bytes: Math.min(size * MAX_GROWTH, size + MAX_ADDED_BYTES) };
  return tools.map((tool) => {
    if (!tool.parameters) return tool;
    // At the top, Ollama drops `anyOf` and `description` too, so what is put into words joins the tool's description.
    const { description: own, ...schema } = tool.parameters;
    const { description: added, ...parameters } = reshape(inlineReferences(schema, budget), true);
    return {
      ...tool,
      ...(typeof added === 'string' && {
        description: [tool.description, `Parameters: ${added}`].filter(Boolean).join('\n'),
      }),
      parameters: own === undefined ? parameters : { ...parameters, description: own },
    };
  });
}

function reshape(given: JsonObject, isTop = false): JsonObject {
  const schema = withoutAllOf(given);
  if (!isTop && schema.oneOf && !schema.anyOf) [schema.anyOf, schema.oneOf] = [schema.oneOf, undefined];
  if ('const' in schema) schema.enum ??= [schema.const];

  const lost = [...DROPPED, ...CONDITIONS, ...(isTop ? ['anyOf'] : [])].filter((key) => hasContent(schema[key]));
  const note = JSON.stringify(Object.fromEntries(lost.map((key) => [key, schema[key]])));
  const kept = Object.fromEntries(
    Object.entries(schema).filter(([key, value]) => value !== undefined && !lost.includes(key)),
  );
  const child = (value: unknown) => (isObject(value) ? reshape(value) : value);
  if (isObject(kept.properties)) kept.properties = mapValues(kept.properties, child);
  if (Array.isArray(kept.anyOf)) kept.anyOf = kept.anyOf.map(child);
  return lost.length > 0 ? mergeSchemas([kept, { description: `Must also match the JSON schema ${note}` }]) : kept;
}

function withoutAllOf({ allOf, ...own }: JsonObject): JsonObject {
  return Array.isArray(allOf) ? mergeSchemas([...allOf.filter(isObject).map(withoutAllOf), own]) : own;
}

function hasContent(value: unknown): boolean {
  return typeof value === 'object' && value !== null && Object.keys(value).length > 0;
}
