import { existsSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

export const ROOT = fileURLToPath(new URL('../..', import.meta.url));

const tools = join(ROOT, '.tools');
/** A worktree may link to another checkout's folder, and conda's installs hold their real path. */
export const TOOLS_DIR = existsSync(tools) ? realpathSync(tools) : tools;
