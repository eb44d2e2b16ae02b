import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync } from 'node:fs';

/** The processes that this one has started, such as Ollama's runners or a router's models. */
export function childrenOf(pid: number): number[] {
  const tasks = `/proc/${pid}/task`;
  const lists = existsSync('/proc/self/task')
    ? readdirSync(tasks).map((task) => readFileSync(`${tasks}/${task}/children`, 'utf8'))
    : [execFileSync('pgrep', ['-P', String(pid)], { encoding: 'utf8' })];
  return (lists.join(' ').match(/\d+/g) ?? []).map(Number);
}

/** Stops them and leaves their parent running. Returns how many there were. They end with their parent's group. */
export function freezeChildren(pid: number): number {
  return childrenOf(pid).filter((child) => process.kill(child, 'SIGSTOP')).length;
}
