// The signatures of Ollama's command, over `METHOD,PATH?ts=SECONDS`. They have no nonce, so two equal calls in one
// second look like a replay. The gate refuses the second, and delays some answers so that a command never makes one.

import { createPublicKey, hash, verify } from 'node:crypto';
import type { IncomingMessage } from 'node:http';
import { SIGNATURE_USED } from '../../core/upstream/login-check.ts';
import { sum } from '../../core/util/sum.ts';
import { isHeartbeat } from '../../proxy/listeners/http/ollama-command.ts';

const MAX_AGE_SECONDS = 60;
/** A call from a clock that is ahead waits for the gate's, so this is also the longest such wait. */
const MAX_LEAD_SECONDS = 5;
/** For each public key. Beyond it the oldest second is forgotten, and that key's calls from then are refused. */
const MAX_REMEMBERED = 1024;
/** `ollama run` asks for a model's card twice in a row. The call changes nothing, and may be repeated for this long. */
const SHOW_REPEAT_MS = 2000;
const SHOW = 'POST,/api/show';
/** One command may make these again as soon as it has the answer: a chat's next turn, and `ollama rm A B`. */
const MADE_IN_A_ROW = new Set(['POST,/api/chat', 'DELETE,/api/delete']);
/** Timers may fire a little early. */
const MARGIN_MS = 5;

const USED = `${SIGNATURE_USED}: two equal calls in one second have the same one, so run the command again, and give commands that run at once a key each`;
const BEFORE_MEMORY =
  'the gate cannot tell whether this signature has been used, since it has just started or this key made too many calls: run the command again';

/** A call whose signature is right and fresh. */
export interface SignedCall {
  publicKey: string;
  /** `METHOD,PATH`. */
  line: string;
  ts: number;
  heartbeat: boolean;
}

/** How long to hold a call before it runs, and the end of its answer. Both count from now. */
export interface Holds {
  startMs: number;
  endMs: number;
}

interface Second {
  /** By the monotonic clock. A second later the client's clock has moved on, however far it is from the gate's. */
  firstSeenAt: number;
  /** When each call came, by a hash of its line. The spelling of the signature plays no part. */
  calls: Map<string, number>;
}

interface Memory {
  /** The last `ts` whose calls are not known. */
  unknownUntil: number;
  seconds: Map<number, Second>;
}

export function verifyCall(
  request: IncomingMessage,
  ts: unknown,
  { publicKey, signature }: { publicKey: string; signature: string },
): SignedCall | { problem: string } {
  if (typeof ts !== 'string' || !/^\d{1,12}$/.test(ts))
    return { problem: 'a signed request needs one ?ts=UNIX_SECONDS: check that no proxy drops the query' };
  const line = `${request.method},${request.url?.split('?')[0]}`;
  const x = Buffer.from(publicKey, 'base64').subarray(-32).toString('base64url');
  const key = createPublicKey({ format: 'jwk', key: { kty: 'OKP', crv: 'Ed25519', x } });
  if (!verify(null, Buffer.from(`${line}?ts=${ts}`), key, Buffer.from(signature, 'base64')))
    return { problem: "the signature is not for this request's method, path and ts: check that no proxy changes them" };
  const age = nowSeconds() - Number(ts);
  if (age > MAX_AGE_SECONDS || -age > MAX_LEAD_SECONDS) {
    const gap = age > 0 ? `${age} s behind` : `${-age} s ahead of`;
    return { problem: `the signature is not fresh: its clock is ${gap} the gate's, so set both clocks right` };
  }
  return { publicKey, line, ts: Number(ts), heartbeat: isHeartbeat(request) };
}

/**
 * The signatures that have been used. No call runs before the gate's clock has reached its `ts`. So all that an
 * earlier process ran have a `ts` from before this one's start, and nothing needs to be stored to refuse them.
 */
export class UsedSignatures {
  readonly #startedAt = nowSeconds();
  readonly #byKey = new Map<string, Memory>();

  /** Why the call may not run, if it may not. A heartbeat does nothing that a stranger's would not. */
  problemOf({ publicKey, line, ts, heartbeat }: SignedCall): string | undefined {
    if (heartbeat) return undefined;
    const { unknownUntil, seconds } = this.#memoryOf(publicKey);
    if (ts <= unknownUntil) return BEFORE_MEMORY;
    const usedAt = seconds.get(ts)?.calls.get(hash('sha256', line));
    if (usedAt === undefined || (line === SHOW && performance.now() - usedAt < SHOW_REPEAT_MS)) return undefined;
    return USED;
  }

  /** A heartbeat waits until the calls that follow it cannot have the `ts` of earlier ones. */
  heartbeatHoldMs({ publicKey, ts }: SignedCall): number {
    const { unknownUntil, seconds } = this.#memoryOf(publicKey);
    const second = seconds.get(ts);
    return second ? restOf(second) : ts === unknownUntil ? 1000 + MARGIN_MS : 0;
  }

  use({ publicKey, line, ts }: SignedCall): Holds {
    const memory = this.#memoryOf(publicKey);
    const second = memory.seconds.get(ts) ?? { firstSeenAt: performance.now(), calls: new Map() };
    memory.seconds.set(ts, second);
    const id = hash('sha256', line);
    if (!second.calls.has(id)) second.calls.set(id, performance.now());
    forgetOldest(memory);
    const leadMs = ts * 1000 - Date.now();
    return { startMs: leadMs > 0 ? leadMs + MARGIN_MS : 0, endMs: MADE_IN_A_ROW.has(line) ? restOf(second) : 0 };
  }

  /** For a call that was turned away before it ran. */
  giveBack({ publicKey, line, ts }: SignedCall): void {
    this.#memoryOf(publicKey).seconds.get(ts)?.calls.delete(hash('sha256', line));
  }

  /** Only keys from the key files get here. A key's memory outlasts its file, which may come back. */
  #memoryOf(publicKey: string): Memory {
    const memory = this.#byKey.get(publicKey) ?? { unknownUntil: this.#startedAt, seconds: new Map() };
    this.#byKey.set(publicKey, memory);
    return memory;
  }
}

function forgetOldest(memory: Memory): void {
  let remembered = sum([...memory.seconds.values()].map(({ calls }) => calls.size));
  for (const [ts, { calls }] of [...memory.seconds].sort(([a], [b]) => a - b)) {
    if (remembered <= MAX_REMEMBERED && nowSeconds() - ts <= MAX_AGE_SECONDS) return;
    remembered -= calls.size;
    memory.seconds.delete(ts);
    memory.unknownUntil = ts;
  }
}

function restOf({ firstSeenAt }: Second): number {
  return Math.max(0, firstSeenAt + 1000 + MARGIN_MS - performance.now());
}

function nowSeconds(): number {
  return Math.floor(Date.now() / 1000);
}
