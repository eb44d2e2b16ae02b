import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';

const STOP_WAIT_MS = 5000;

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

/** SIGSTOP takes effect only when one of the threads is next scheduled. Until then, the others may still answer. */
export function awaitStop(pid: number): void {
  const tasks = `/proc/${pid}/task`;
  const isAwake = (task: string) => /\) [RS] [^)]*$/.test(readOfThread(`${tasks}/${task}/stat`));
  const giveUpAt = performance.now() + STOP_WAIT_MS;
  while (existsSync(tasks) && readdirSync(tasks).some(isAwake) && performance.now() < giveUpAt)
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
}

export function signalEach(pids: number[], signal: NodeJS.Signals): void {
  for (const pid of pids) {
    try {
      process.kill(pid, signal);
      if (signal === 'SIGSTOP') awaitStop(pid);
    } catch {
      // It has just exited.
    }
  }
}

/** Stops them and leaves their parent running. */
export function freezeChildren(pid: number): void {
  signalEach(childrenOf(pid), 'SIGSTOP');
}
