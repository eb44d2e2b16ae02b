import { type ChildProcessWithoutNullStreams, spawn } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { awaitStop } from './children.ts';
import { afterExit } from './cleanup.ts';

export interface ProcessOptions {
  /** Added to this process's environment; `undefined` removes a variable. */
  env?: NodeJS.ProcessEnv;
  cwd?: string;
}

export interface Process {
  pid: number;
  /** Everything written so far to stdout and stderr. */
  output(): string;
  /** Pausing it stops the reading, as when a log collector hangs. */
  stdout: Readable;
  /** The exit code, or the name of the signal that ended it. */
  exited: Promise<number | string>;
  /** Signals the process and its descendants. */
  signal(name: NodeJS.Signals): void;
  /** SIGTERM, then SIGKILL if it lingers. */
  stop(): Promise<void>;
}

export interface RunResult {
  /** 128 plus the signal's number if a signal ended it, as in a shell. */
  code: number;
  stdout: string;
  stderr: string;
}

const STOP_GRACE_MS = 5_000;

/** An `env` that removes every variable whose name starts so. */
export function withoutVariables(prefix: string): NodeJS.ProcessEnv {
  const names = Object.keys(process.env).filter((name) => name.startsWith(prefix));
  return Object.fromEntries(names.map((name) => [name, undefined]));
}

/** Starts a long-running program. Neither it nor its descendants outlive this process. */
export function startProcess(command: string, args: string[], options: ProcessOptions = {}): Process {
  const { child, pid, signal } = spawnGroup(command, args, options);
  child.stdin.end();
  let output = '';
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (chunk: string) => {
      output += chunk;
    });
  }
  const exited = once(child, 'close').then(([code, name]): number | string => code ?? name);

  async function stop(): Promise<void> {
    signal('SIGTERM');
    signal('SIGCONT');
    const timer = setTimeout(signal, STOP_GRACE_MS, 'SIGKILL');
    await exited;
    clearTimeout(timer);
  }

  return { pid, output: () => output, stdout: child.stdout, exited, signal, stop };
}

/** Runs a program to its end. A non-zero exit is a result, not an error. */
export async function run(
  command: string,
  args: string[],
  options: ProcessOptions & { input?: string } = {},
): Promise<RunResult> {
  const { child } = spawnGroup(command, args, options);
  // A program may exit without reading its input.
  child.stdin.on('error', () => {}).end(options.input);
  const [stdout, stderr, [code, name]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, 'close'),
  ]);
  return { code: code ?? 128 + constants.signals[name as NodeJS.Signals], stdout, stderr };
}

interface Group extends Pick<Process, 'pid' | 'signal'> {
  child: ChildProcessWithoutNullStreams;
}

/** A process group of its own lets one signal reach the descendants too, such as Ollama's runners. */
function spawnGroup(command: string, args: string[], { env, cwd }: ProcessOptions): Group {
  const child = spawn(command, args, { cwd, env: { ...process.env, ...env }, detached: true });
  const { pid } = child;
  if (pid === undefined) {
    child.on('error', () => {});
    throw new Error(`could not start ${command} in ${cwd ?? process.cwd()}: missing, or not executable`);
  }

  let gone = false;
  const signal = (name: NodeJS.Signals): void => {
    try {
      if (gone) return;
      process.kill(-pid, name);
      if (name === 'SIGSTOP') awaitStop(pid);
    } catch {
      // The group's last member has just exited.
    }
  };
  const cancelCleanup = afterExit('kill -s KILL -- "-$1"', String(pid));
  child.once('exit', () => {
    signal('SIGKILL');
    // From here on the id may be somebody else's.
    gone = true;
    cancelCleanup();
  });
  return { child, pid, signal };
}
