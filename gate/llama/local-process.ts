// What Linux tells of a llama-server on this machine, for a gate that was started after it.
import { readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { uptime } from 'node:os';
import { basename } from 'node:path';
import { ServerArguments } from '../../core/llama/arguments.ts';

/** The unit of times in /proc, on every architecture that runs llama-server. */
const TICK_MS = 10;

export interface LocalProcess {
  startedAt: number;
  args: ServerArguments;
  /** Known only for a process of the same user. */
  folder: string | undefined;
}

export function bootedAt(): number {
  return Date.now() - uptime() * 1000;
}

/** Undefined unless exactly one llama-server in this network namespace was told to listen on the port. */
export function serverOn(port: number): LocalProcess | undefined {
  const pids = orNothing(() => readdirSync('/proc'))?.filter((name) => /^\d+$/.test(name)) ?? [];
  const [only, another] = pids.flatMap((pid) => orNothing(() => describe(`/proc/${pid}`, port)) ?? []);
  return another ? undefined : only;
}

function describe(folder: string, port: number): LocalProcess | undefined {
  const entries = (name: string) => readFileSync(`${folder}/${name}`, 'utf8').split('\0');
  const command = entries('cmdline');
  if (basename(command[0] ?? '') !== 'llama-server') return undefined;
  const variables = orNothing(() => Object.fromEntries(entries('environ').map((entry) => entry.split(/=(.*)/s, 2))));
  const args = new ServerArguments(command, variables);
  const itsPort = args.get('port') ?? (variables && '8080');
  if (Number(itsPort) !== port || statSync(`${folder}/net/tcp`).ino !== statSync('/proc/self/net/tcp').ino)
    return undefined;
  // The twentieth field after the program's name, which may hold spaces.
  const ticks = Number(
    readFileSync(`${folder}/stat`, 'utf8')
      .replace(/^.*\) /s, '')
      .split(' ')[19],
  );
  return { startedAt: bootedAt() + ticks * TICK_MS, args, folder: orNothing(() => readlinkSync(`${folder}/cwd`)) };
}

/** A process may have ended, or be another user's. */
function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
