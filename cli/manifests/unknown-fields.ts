import * as z from 'zod';
import { formatPath, isObject } from '../../core/util/json.ts';
import { closest } from '../suggest.ts';
import type { Path } from './problem.ts';

export interface UnknownField {
  path: Path;
  message: string;
  /** The field that was probably meant. */
  meant: Path | undefined;
}

/** The schemas drop unknown keys, so that an older operator can read a newer resource. In a file they are typos. */
export function unknownFields(root: z.ZodType, document: unknown): UnknownField[] {
  function walk(wrapped: z.core.$ZodType, value: unknown, path: Path): UnknownField[] {
    const schema = unwrap(wrapped);
    if (schema instanceof z.ZodArray && Array.isArray(value)) {
      return value.flatMap((item, index) => walk(schema.element, item, [...path, index]));
    }
    if (!(schema instanceof z.ZodObject) || !isObject(value)) return [];
    return Object.entries(value).flatMap(([key, child]) =>
      Object.hasOwn(schema.shape, key)
        ? walk(schema.shape[key], child, [...path, key])
        : [{ path: [...path, key], ...advise(key, Object.keys(schema.shape), path) }],
    );
  }

  function advise(key: string, siblings: string[], parent: Path): Omit<UnknownField, 'path'> {
    if (key === 'num_ctx') {
      const message = "unknown field; the window is a PinnedModel's spec.context.tokens";
      return { meant: ['spec', 'context', 'tokens'], message };
    }
    // The right name in the wrong place is a slip of indentation.
    const home = fieldsOf(root)
      .filter((path) => path.at(-1) === key)
      .toSorted((a, b) => shared(b, parent) - shared(a, parent))[0];
    const sibling = closest(key, siblings);
    const meant = sibling ? [...parent, sibling] : home;
    if (!meant) return { meant, message: `unknown field; the fields here are ${siblings.join(', ')}` };
    return { meant, message: `unknown field; did you mean ${sibling ?? formatPath(meant)}?` };
  }

  return walk(root, document, []);
}

/** The path of every field, parents first. */
function fieldsOf(wrapped: z.core.$ZodType, path: Path = []): Path[] {
  const schema = unwrap(wrapped);
  if (schema instanceof z.ZodArray) return fieldsOf(schema.element, [...path, 0]);
  if (!(schema instanceof z.ZodObject)) return [];
  const children = Object.entries<z.core.$ZodType>(schema.shape);
  return [
    ...children.map(([key]) => [...path, key]),
    ...children.flatMap(([key, child]) => fieldsOf(child, [...path, key])),
  ];
}

function unwrap(schema: z.core.$ZodType): z.core.$ZodType {
  const wraps = schema instanceof z.ZodOptional || schema instanceof z.ZodDefault || schema instanceof z.ZodPrefault;
  return wraps ? unwrap(schema.unwrap()) : schema;
}

function shared(a: Path, b: Path): number {
  const split = a.findIndex((step, index) => step !== b[index]);
  return split === -1 ? a.length : split;
}
