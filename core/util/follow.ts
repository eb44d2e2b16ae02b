import { stat } from 'node:fs/promises';
import { backoffDelay } from './backoff.ts';
import { messageOf } from './errors.ts';
import type { Logger } from './log.ts';

const POLL_MS = 250;
const RETRY = { firstMs: POLL_MS, maxMs: 5000 };

export interface Followed<T> {
  /** The files to look at. */
  files(): Promise<string[]> | string[];
  read(): Promise<T>;
}

export interface Follower<T> {
  changed(value: T): void;
  /** Called once for each problem with one state of the files. The last good value stays in use. */
  failed(message: string): void;
}

/** Identifies the files' contents without reading them. It follows links, so the kubelet's swap changes it. */
export async function fingerprint<T>({ files }: Followed<T>): Promise<string> {
  try {
    const stats = await Promise.all((await files()).map(async (file) => [file, await stat(file)] as const));
    return stats.map(([file, { ino, size, mtimeMs, ctimeMs }]) => [file, ino, size, mtimeMs, ctimeMs]).join('\n');
  } catch (error) {
    return messageOf(error);
  }
}

/** The caller's first read: the fingerprint from before it, and its problem if it failed. */
export interface FirstRead {
  since: string;
  problem?: string | undefined;
}

/**
 * Reads the files again whenever they change, and after a failed read, whose cause may lie outside them. It polls:
 * a watch would take one of the node's 128 inotify instances per user in every pod, and is lost when its folder is
 * replaced. The polling does not keep the process alive. Returns what stops it.
 */
export function follow<T>(source: Followed<T>, first: FirstRead, { changed, failed }: Follower<T>): () => void {
  let seen = first.since;
  const problems = new Set(first.problem === undefined ? [] : [first.problem]);
  let failures = problems.size;
  let retryAt = 0;
  let stopped = false;
  let timer = setTimeout(poll, POLL_MS).unref();

  async function poll(): Promise<void> {
    const current = await fingerprint(source);
    if (current !== seen || (failures > 0 && performance.now() >= retryAt)) {
      // An editor may be halfway through saving, and half a YAML file can be a valid one.
      await new Promise((resolve) => setTimeout(resolve, POLL_MS / 5));
      const [outcome] = await Promise.allSettled([source.read()]);
      if (current === (await fingerprint(source)) && !stopped) report(current, outcome);
    }
    if (!stopped) timer = setTimeout(poll, POLL_MS).unref();
  }

  function report(current: string, outcome: PromiseSettledResult<T>): void {
    if (current !== seen || outcome.status === 'fulfilled') {
      problems.clear();
      failures = 0;
    }
    seen = current;
    if (outcome.status === 'fulfilled') {
      changed(outcome.value);
      return;
    }
    failures += 1;
    retryAt = performance.now() + backoffDelay(failures, RETRY);
    const problem = messageOf(outcome.reason);
    if (!problems.has(problem)) failed(problem);
    problems.add(problem);
  }

  return () => {
    stopped = true;
    clearTimeout(timer);
  };
}

/** Reads a source now, which has to succeed, and again whenever it changes. Returns a getter for the latest value. */
export async function keepRead<T>(source: Followed<T>, what: string, log: Logger): Promise<() => T> {
  const first = { since: await fingerprint(source) };
  let value: T = await source.read();
  follow(source, first, {
    changed(next) {
      value = next;
      log.info(`${what} loaded`);
    },
    failed: (problem) => log.error({ problem }, `${what} refused; keeping the last good one`),
  });
  return () => value;
}
