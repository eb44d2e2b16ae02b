import { homedir } from 'node:os';
import { join } from 'node:path';

/** A folder for what is worth keeping between runs, but costs only time to lose. */
export function userStateDir(name: string): string {
  return join(process.env.XDG_STATE_HOME || join(homedir(), '.local/state'), 'modelpin', name);
}
