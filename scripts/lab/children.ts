import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';

/** The processes that this one has started, such as Ollama's runners or a router's models. */
export function childrenOf(pid: number): number[] {
  const tasks = `/proc/${pid}/task`;
  const lists = existsSync('/proc/self/task')
    ? readdirSync(tasks).map((task) => readOfThread(`${tasks}/${task}/children`))
    : [execFileSync('pgrep', ['-P', String(pid)], { encoding: 'utf8' })];
  return (lists.join(' ').match(/\d+/g) ?? []).map(Number);
}

function readOfThread(path: string): string {
  try {
    return readFileSync(path, 'utf8');
  } catch {
    // The thread has just ended.
    return '';
  }
}

export function signalEach(pids: number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
    } catch {
      // It has just exited.
    }
  }
}

/** Stops them and leaves their parent running. */
export function freezeChildren(pid: number): void {
  signalEach(childrenOf(pid), 'SIGSTOP');
}
