// Hashes that outlast a restart. Losing them costs only the time to hash again.
import { mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import * as z from 'zod';
import { codeOf, messageOf } from '../util/errors.ts';
import type { Logger } from '../util/log.ts';

const entries = z.array(z.object({ digest: z.string(), stamp: z.string(), hash: z.string(), unloaded: z.boolean() }));

export type Remembered = z.output<typeof entries>;

export function readRemembered(file: string, log: Logger): Remembered {
  return readState(file, entries, log) ?? [];
}

export function readState<T>(file: string, schema: z.ZodType<T>, log: Logger): T | undefined {
  try {
    return schema.parse(JSON.parse(readFileSync(file, 'utf8')));
  } catch (error) {
    if (codeOf(error) !== 'ENOENT') log.warn({ file }, 'remembered hashes are unreadable; hashing anew');
    return undefined;
  }
}

export function writeRemembered(file: string, remembered: object, log: Logger): void {
  try {
    mkdirSync(dirname(file), { recursive: true });
    writeFileSync(`${file}.next`, JSON.stringify(remembered));
    renameSync(`${file}.next`, file);
  } catch (error) {
    log.warn({ file, error: messageOf(error) }, 'cannot remember hashes; a restart will hash anew');
  }
}
