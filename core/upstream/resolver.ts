import { LruMap } from 'toad-cache';
import { codeOf } from '../util/errors.ts';
import { Turns } from '../util/turns.ts';
import { settledWithin } from '../util/wait.ts';

export type Resolver = (host: string) => Promise<string[]>;

/** A lookup that takes longer counts as slow. This is well within the timeout of a connection. */
const SLOW_MS = 500;
const MAX_NAMES = 4096;

interface Name {
  lastGood?: string[] | undefined;
  /** Its last lookup was slow, and then failed. */
  hangs?: boolean;
  /** What callers get while a lookup is in flight. */
  answer?: Promise<string[]> | undefined;
}

/**
 * Keeps names whose lookups hang from holding up the others. getaddrinfo cannot be cancelled, and libuv runs it on
 * at most half of its threads. So a name has one lookup in flight, and names known to hang take turns on one thread.
 * Nothing is cached while DNS works: the last good answer stands in only for a lookup that is slow or fails.
 */
export function createResolver(lookup: Resolver): Resolver {
  const names = new LruMap<Name>(MAX_NAMES);
  const hanging = new Turns(1);

  async function update(host: string, name: Name): Promise<string[]> {
    const started = performance.now();
    try {
      name.lastGood = await lookup(host);
      name.hangs = false;
      return name.lastGood;
    } catch (error) {
      name.hangs = performance.now() - started > SLOW_MS;
      // "No such name" is an answer, and the old addresses may be someone else's by now.
      if (codeOf(error) === 'ENOTFOUND') name.lastGood = undefined;
      if (name.lastGood) return name.lastGood;
      throw error;
    }
  }

  async function ask(host: string, name: Name): Promise<string[]> {
    const fresh = name.hangs ? hanging.run(() => update(host, name)) : update(host, name);
    const ended = (): void => {
      name.answer = undefined;
    };
    fresh.then(ended, ended);
    const inTime = await settledWithin(fresh, SLOW_MS);
    return inTime ? fresh : (name.lastGood ?? fresh);
  }

  return (host) => {
    const name = names.get(host) ?? {};
    names.set(host, name);
    name.answer ??= ask(host, name);
    return name.answer;
  };
}
