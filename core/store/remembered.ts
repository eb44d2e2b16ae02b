// Hashes that outlast a restart. Losing them costs only the time to hash again.
import * as z from 'zod';
import { messageOf } from '../util/errors.ts';
import type { Logger } from '../util/log.ts';
import { readStateFile, writeStateFile } from './state-file.ts';

const entries = z.array(z.object({ digest: z.string(), stamp: z.string(), hash: z.string(), unloaded: z.boolean() }));

export type Remembered = z.output<typeof entries>;

export function readRemembered(file: string, log: Logger): Remembered {
  return readState(file, entries, log) ?? [];
}

export function readState<T>(file: string, schema: z.ZodType<T>, log: Logger): T | undefined {
  try {
    return readStateFile(file, schema);
  } catch {
    log.warn({ file }, 'remembered hashes are unreadable; hashing anew');
    return undefined;
  }
}

export function writeRemembered(file: string, remembered: object, log: Logger): void {
  try {
    writeStateFile(file, remembered);
  } catch (error) {
    log.warn({ file, error: messageOf(error) }, 'cannot remember hashes; a restart will hash anew');
  }
}
