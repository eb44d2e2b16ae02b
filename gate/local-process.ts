// What Linux tells of a server that runs on this machine.

import { readdirSync, readFileSync, readlinkSync, statSync } from 'node:fs';
import { uptime } from 'node:os';
import { basename } from 'node:path';
import { isLoopback } from '../core/upstream/address-guard.ts';
import { hostAndPort } from '../core/upstream/dialer.ts';

/** The unit of times in /proc, on every architecture that runs these servers. */
const TICK_MS = 10;

export interface LocalProcess {
  startedAt: number;
  command: string[];
  /** This and `folder` are known only for a process of the same user. */
  variables: Record<string, string> | undefined;
  folder: string | undefined;
}

export function isLocal(url: string): boolean {
  const { host } = hostAndPort(url);
  return host === 'localhost' || isLoopback(host);
}

export function bootedAt(): number {
  return Date.now() - uptime() * 1000;
}

/** Undefined unless exactly one process of this program, in this network namespace, `matches`. */
export function findProcess(program: string, matches: (process: LocalProcess) => boolean): LocalProcess | undefined {
  const pids = orNothing(() => readdirSync('/proc'))?.filter((name) => /^\d+$/.test(name)) ?? [];
  const [only, another] = pids
    .flatMap((pid) => orNothing(() => describe(`/proc/${pid}`, program)) ?? [])
    .filter(matches);
  return another ? undefined : only;
}

function describe(folder: string, program: string): LocalProcess | undefined {
  const entries = (name: string) => readFileSync(`${folder}/${name}`, 'utf8').split('\0');
  const command = entries('cmdline');
  if (basename(command[0] ?? '') !== program) return undefined;
  if (statSync(`${folder}/net/tcp`).ino !== statSync('/proc/self/net/tcp').ino) return undefined;
  // The twentieth field after the program's name, which may hold spaces.
  const ticks = Number(
    readFileSync(`${folder}/stat`, 'utf8')
      .replace(/^.*\) /s, '')
      .split(' ')[19],
  );
  return {
    startedAt: bootedAt() + ticks * TICK_MS,
    command,
    variables: orNothing(() => Object.fromEntries(entries('environ').map((entry) => entry.split(/=(.*)/s, 2)))),
    folder: orNothing(() => readlinkSync(`${folder}/cwd`)),
  };
}

/** A process may have ended, or be another user's. */
function orNothing<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
