// A JSON file in a gate's --state-dir.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import type * as z from 'zod';
import { codeOf } from '../util/errors.ts';

/** Undefined if there is no such file. Throws if it cannot be read or does not fit the schema. */
export function readStateFile<T>(file: string, schema: z.ZodType<T>): T | undefined {
  try {
    return schema.parse(JSON.parse(readFileSync(file, 'utf8')));
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** Replaces the file in one step, so that a kill leaves the old contents or the new. */
export function writeStateFile(file: string, contents: object): void {
  mkdirSync(dirname(file), { recursive: true });
  writeFileSync(`${file}.next`, JSON.stringify(contents));
  renameSync(`${file}.next`, file);
}
