import { InvalidArgumentError } from 'commander';
import type * as z from 'zod';
import { wording } from './manifests/messages.ts';
import { namespaceName } from './manifests/metadata.ts';
import { list } from './values.ts';

/** A parser for an option whose value ends up in a resource, and so must pass that field's own schema. */
export function checkedBy<T>(schema: z.ZodType<T>): (value: unknown) => T {
  return (value) => {
    const { data, error } = schema.safeParse(value, { error: wording });
    if (error) throw new InvalidArgumentError(`It ${error.issues[0]?.message}.`);
    return data;
  };
}

export function namespaces(text: string, earlier?: string[]): string[] {
  return list(text, earlier).map(checkedBy(namespaceName));
}
