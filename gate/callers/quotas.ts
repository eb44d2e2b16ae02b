import { type GatePolicy, limitOf } from '../../core/table/gate.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { DailyUse } from './daily-use.ts';

/** Holds each caller to its `tokensPerDay`, by the newest table. */
export class Quotas {
  readonly daily: DailyUse;
  readonly #policy: () => GatePolicy | undefined;
  readonly #onUsedUp: () => void;

  /** `onUsedUp` is called before the request that used up a quota gives back its slot. */
  constructor(daily: DailyUse, policy: () => GatePolicy | undefined, onUsedUp: () => void) {
    this.daily = daily;
    this.#policy = policy;
    this.#onUsedUp = onUsedUp;
  }

  /** Undefined for a caller with no quota. */
  of(caller: string): { used: number; allowed: number } | undefined {
    const allowed = limitOf(this.#policy(), caller)?.tokensPerDay;
    return allowed === undefined ? undefined : { used: this.daily.tokensOf(caller), allowed };
  }

  charge(caller: string, model: string, promptTokens: number, outputTokens: number): void {
    this.daily.add(caller, model, { promptTokens, outputTokens });
    const quota = this.of(caller);
    if (quota && quota.used >= quota.allowed) this.#onUsedUp();
  }

  /** Throws if the caller has no tokens left today. */
  check(caller: string): void {
    const quota = this.of(caller);
    if (!quota || quota.used < quota.allowed) return;
    const { at, inMs } = this.daily.nextDay();
    const message =
      `${caller} has used ${quota.used} tokens today, and its limit tokensPerDay is ${quota.allowed}; ` +
      `the limit lifts at 00:00 UTC on ${at.toISOString().slice(0, 10)}`;
    throw new ProxyError('quota_exceeded', message, [], Math.max(1, Math.ceil(inMs / 1000)));
  }
}
