import { messageOf } from '../core/util/errors.ts';

/** A command that fails halfway may have left a listener open, which would keep the process alive. */
export function exitWith(error: unknown): void {
  process.stderr.write(`modelpin: ${messageOf(error)}\n`, () => process.exit(1));
}
