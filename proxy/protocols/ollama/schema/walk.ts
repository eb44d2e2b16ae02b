import { isObject, type JsonObject } from '../../../../core/util/json.ts';
import { safeItems, safeLength, safeRange } from './bounds.ts';
import { Unsafe } from './characters.ts';
import * as size from './grammar-size.ts';
import { resolveReference } from './loop.ts';
import { isMalformed, safePattern } from './pattern.ts';

/** Ollama's converter recurses on each of these, in the server's own process. */
const MAX_DEPTH = 400;
const MAX_NAME_BYTES = 8000;
const MAX_OPTIONAL = 1000;
/** A runner tries every way into a value, and makes a rule for every step of a count. */
const MAX_ALTERNATIVES = 20_000;
const MAX_STEPS = 2_000_000;

/** A reference whose last part can name a rule, and is not the name of a built-in one. */
const PLAIN_NAME =
  /\/(?!(root|char|value|object|array|string|number|integer|boolean|null|uuid|date|time)$|(date|time|decimal|integral)-)[a-zA-Z\d-]+$/;

export interface Limits {
  maxItems: number;
  outputTokens: number;
  /** It puts a literal's backslashes into the grammar as they are, and names a rule for a reference's last part. */
  early: boolean;
  /** It runs llama-server, which has no buffer, and survives high counts and the patterns that it cannot express. */
  late: boolean;
  /** The schema is that of a tool's parameters, whose writer may not have meant it to become a grammar. */
  ofTool?: boolean;
}

/** Where a schema stands: its JSON pointer, the length of its rule's name, and how many steps led to it. */
interface Place {
  path: string;
  name: number;
  depth: number;
}

/**
 * Goes through a schema as llama.cpp's converter does, so what Ollama ignores is never held against it. Every step adds
 * to the grammar's size, which is limited, so references cannot multiply the work.
 */
export class SchemaWalk {
  /** The keywords to replace in each schema. */
  readonly edits = new Map<JsonObject, JsonObject>();
  /** Definitions that need a plainer name. */
  readonly renamed: JsonObject = {};
  bytes = size.BUILT_IN_BYTES;
  #steps = 0;
  readonly #references = new Map<string, number>();
  readonly #names = new Map<string, string>();
  readonly #merging = new Set<JsonObject>();
  readonly #root: JsonObject;
  readonly #limits: Limits;

  constructor(root: JsonObject, limits: Limits) {
    this.#root = root;
    this.#limits = limits;
    const top = { path: '#', name: 4, depth: 0 };
    this.#visit(root, top);
    // For some templates, llama-server converts a tool's properties one by one, whatever stands beside them.
    const hidesProperties = ['$ref', 'oneOf', 'anyOf', 'const', 'enum'].some((keyword) => keyword in root);
    if (limits.ofTool && (hidesProperties || root.type !== 'object')) this.#object(root, top);
  }

  /** Returns in how many ways the value can start. */
  #visit(schema: unknown, at: Place, type = isObject(schema) ? schema.type : undefined): number {
    this.#enter(at, size.ruleBytes(at.name));
    if (!isObject(schema)) return 1;
    const has = (...keywords: string[]) => keywords.find((keyword) => keyword in schema);
    const may = (...types: string[]) => type === undefined || type === null || types.some((each) => each === type);

    if (has('$ref')) return this.#reference(schema, schema.$ref, at);
    const union = has('oneOf', 'anyOf');
    if (union) return this.#union(union, schema[union], at, (branch, place) => this.#visit(branch, place));
    if (Array.isArray(type)) {
      return this.#union('type', type, at, (each, place) => this.#visit(schema, { ...place, path: at.path }, each));
    }
    if (has('const')) this.#literals([schema.const], `${at.path}/const`);
    else if (has('enum') && this.#limits.ofTool && members(schema.enum).length === 0) this.#toWords(schema, 'enum');
    else if (has('enum')) return this.#literals(members(schema.enum), `${at.path}/enum`);
    else if (may('object') && (has('properties') || (schema.additionalProperties ?? true) !== true)) {
      this.#object(schema, at);
    } else if (may('object', 'string') && has('allOf')) return this.#allOf(schema, at);
    else if (may('array') && has('items', 'prefixItems')) this.#array(schema, has('items') ?? 'prefixItems', at);
    else if (may('string') && has('pattern')) this.#string(schema, 'pattern', at);
    else if (may('string') && /^(uuid[1-5]?|date|time|date-time)$/.test(text(schema.format))) this.#enter(at, 150);
    else if (type === 'string') this.#string(schema, has('maxLength') ?? 'minLength', at);
    else if (type === 'integer') {
      const keyword = has('minimum', 'exclusiveMinimum', 'maximum') ?? 'exclusiveMaximum';
      this.#enter(at, size.rangeBytes(this.#edit(schema, keyword, at, safeRange)));
    }
    return 1;
  }

  #union(keyword: string, branches: unknown, at: Place, visit: (branch: unknown, at: Place) => number): number {
    const list = members(branches);
    if (list.length === 0) throw new Unsafe(`${at.path}/${keyword} is empty`);
    const name = at.depth === 0 ? 'alternative-' : '';
    const ways = list.reduce<number>((sum, each, n) => sum + visit(each, below(at, `${keyword}/${n}`, name + n)), 0);
    if (ways > MAX_ALTERNATIVES) throw new Unsafe(`${at.path}/${keyword} has too many alternatives`);
    return ways;
  }

  #reference(schema: JsonObject, reference: unknown, at: Place): number {
    const [path, target] = [text(reference), this.#resolve(reference, at)];
    this.#enter(at, path.length);
    const isNew = !this.#references.has(path);
    if (this.#limits.early && target && !PLAIN_NAME.test(path)) {
      this.#rename(schema, path, target, at);
    }
    if (isNew) {
      this.#references.set(path, 1);
      this.#references.set(path, this.#visit(target, { path, name: Buffer.byteLength(path) + 3, depth: at.depth + 1 }));
    }
    return this.#references.get(path) ?? 1;
  }

  #rename(schema: JsonObject, path: string, target: unknown, at: Place): void {
    const name = this.#names.get(path) ?? `Def${this.#names.size}x`;
    if (!this.#names.has(path)) this.#enter(at, JSON.stringify(target).length);
    this.#names.set(path, name);
    this.renamed[name] = target;
    this.edits.set(schema, { ...this.edits.get(schema), $ref: `#/x-defs/${name}` });
  }

  /** Ollama refuses or ignores a reference of any other form. */
  #resolve(reference: unknown, at: Place): unknown {
    if (!text(reference).startsWith('#/')) return undefined;
    this.#enter(at, text(reference).length);
    const target = /~[01]/.test(text(reference)) ? undefined : resolveReference(text(reference), this.#root);
    if (target === undefined) throw new Unsafe(`${at.path}/$ref leads to nothing that Ollama can find`);
    return target;
  }

  #object({ properties, required, additionalProperties: more }: JsonObject, at: Place): void {
    const needed = new Set(members(required));
    const fields = Object.entries(typeof properties === 'object' ? (properties ?? {}) : {});
    const open = more === true || isObject(more);
    this.#enter(at, members(required).length);
    if (fields.filter(([key]) => !needed.has(key)).length > MAX_OPTIONAL) {
      throw new Unsafe(`${at.path}/properties has over ${MAX_OPTIONAL} that are optional`);
    }
    for (const [key, field] of fields) {
      const place = below(at, `properties/${key}`, key);
      if (open && /[\]\\\0]/.test(key)) throw new Unsafe(`${place.path} has ], \\ or NUL, beside additionalProperties`);
      this.#enter(place, size.propertyBytes(key, place.name, !needed.has(key), open));
      this.#literals([key], place.path);
      this.#visit(field, place);
    }
    if (!open) return;
    const place = below(at, 'additionalProperties', 'additional-value');
    this.#enter(place, 3 * size.ruleBytes(place.name));
    this.#visit(more, place);
  }

  /** Ollama copies the members' properties into one object, and never ends if one of them holds this schema. */
  #allOf(schema: JsonObject, at: Place): number {
    const [only, ...others] = members(schema.allOf);
    const reference = others.length === 0 && isObject(only) ? only.$ref : undefined;
    if (this.#merging.has(schema)) {
      if (!reference) throw new Unsafe(`${at.path}/allOf holds itself`);
      this.edits.set(schema, { $ref: reference });
    }
    if (this.edits.get(schema)?.$ref) return this.#reference(schema, reference, at);
    this.#merging.add(schema);
    this.#enter(at, others.length);
    members(schema.allOf).forEach((member, index) => {
      const place = { ...below(at, `allOf/${index}`, ''), name: at.name };
      if (!isObject(member) || !('anyOf' in member)) this.#merge(member, place, true);
      else for (const branch of members(member.anyOf)) this.#merge(branch, place, false);
    });
    this.#merging.delete(schema);
    return 1;
  }

  #merge(member: unknown, at: Place, required: boolean): void {
    this.#enter(at, 10);
    if (!isObject(member)) return;
    const { $ref, properties } = member;
    if ($ref) this.#merge(this.#resolve($ref, at), { ...at, path: text($ref), depth: at.depth + 1 }, required);
    else if (properties) this.#object({ properties, required: required ? Object.keys(properties) : [] }, at);
    else if ('enum' in member) this.#literals(members(member.enum), `${at.path}/enum`);
  }

  #array(schema: JsonObject, keyword: string, at: Place): void {
    const items = schema[keyword];
    if (Array.isArray(items)) {
      for (const [index, item] of items.entries())
        this.#visit(item, below(at, `${keyword}/${index}`, `tuple-${index}`));
      return;
    }
    const { maxItems, outputTokens } = this.#limits;
    const bound = 'maxItems' in schema ? 'maxItems' : 'minItems';
    const safe = this.#edit(schema, bound, at, () => safeItems(schema, maxItems, outputTokens));
    this.#count(safe.maxItems ?? safe.minItems, at);
    this.#visit(items, below(at, keyword, 'item'));
  }

  #string(schema: JsonObject, keyword: string, at: Place): void {
    const isConvertible = (pattern: string) => /^\^.*\$$/s.test(pattern) && !isMalformed(pattern);
    if (keyword === 'pattern' && this.#limits.ofTool && !isConvertible(text(schema.pattern))) {
      this.#toWords(schema, keyword);
      return;
    }
    const safe = this.#edit(schema, keyword, at, () => {
      const { late } = this.#limits;
      if (keyword !== 'pattern') {
        const edit = safeLength(schema);
        return late ? undefined : edit;
      }
      if (late && !isMalformed(text(schema.pattern))) return undefined;
      const pattern = safePattern(text(schema.pattern));
      return pattern === text(schema.pattern) ? undefined : { pattern };
    });
    const pattern = text(safe.pattern);
    this.#enter(at, size.patternBytes(pattern, at.name) + text(schema.pattern).length);
    if (!pattern) this.#count(safe.maxLength ?? safe.minLength, at);
    for (const [, count] of pattern.matchAll(/[{,] *(\d+),? *\}/g)) this.#count(Number(count), at);
  }

  #literals(values: unknown[], path: string): number {
    if (values.length > MAX_ALTERNATIVES) throw new Unsafe(`${path} has over ${MAX_ALTERNATIVES} values`);
    for (const value of values) this.#enter({ path, name: 0, depth: 0 }, size.literalBytes(value));
    if (this.#limits.early && /\\(["bf]|u0000)/.test(JSON.stringify(values).replaceAll('\\\\', ''))) {
      throw new Unsafe(`${path} has a quote or a control character`);
    }
    return values.length;
  }

  /** The model still reads the keyword, and no grammar is made of it. */
  #toWords(schema: JsonObject, keyword: string): void {
    const words = `Must also match the JSON schema ${JSON.stringify({ [keyword]: schema[keyword] })}`;
    const description = [text(schema.description), words].filter(Boolean).join('\n');
    this.edits.set(schema, { ...this.edits.get(schema), [keyword]: undefined, description });
  }

  /** Returns the schema as it will be sent. */
  #edit(schema: JsonObject, keyword: string, at: Place, fix: (it: JsonObject) => JsonObject | undefined): JsonObject {
    this.#enter(at, Object.keys(schema).length);
    try {
      const edit = fix(schema);
      if (edit) this.edits.set(schema, { ...this.edits.get(schema), ...edit });
      return { ...schema, ...edit };
    } catch (error) {
      throw error instanceof Unsafe ? new Unsafe(`${at.path}/${keyword} ${error.message}`) : error;
    }
  }

  #count(steps: unknown, { path }: Place): void {
    if (typeof steps === 'number' && !this.#limits.late) this.#steps += steps;
    if (this.#steps > MAX_STEPS) throw new Unsafe(`${path} takes the sum of all lengths and counts over ${MAX_STEPS}`);
  }

  #enter({ path, name, depth }: Place, bytes: number): void {
    this.bytes += bytes;
    if (depth > MAX_DEPTH) throw new Unsafe(`${path} is nested too deeply`);
    if (name > MAX_NAME_BYTES) throw new Unsafe(`${path} has too long a name`);
    if (this.bytes >= size.MAX_BUFFER) throw new Unsafe(`${path} is where the schema grows too large for a grammar`);
  }
}

function below({ path, name, depth }: Place, step: string, suffix: string): Place {
  return { path: `${path}/${step}`, name: name + 1 + Buffer.byteLength(suffix), depth: depth + 1 };
}

/** The converter loops over an object as over a list, and over anything else once. */
function members(value: unknown): unknown[] {
  return typeof value === 'object' || value === undefined ? Object.values(value ?? []) : [value];
}

const text = (value: unknown): string => (typeof value === 'string' ? value : '');
