import type { PinReport } from '../../core/table/delivery.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { DeliveredPin } from '../../delivery/pins.ts';
import type { Preload } from './options.ts';

/** Loads a model once for each pin that asks for it, and not again when it is merely unloaded. */
export class Preloading {
  readonly #preload: Preload;
  #last: { pin: DeliveredPin; done: boolean; problem?: string } | undefined;

  constructor(preload: Preload) {
    this.#preload = preload;
  }

  get settled(): boolean {
    return this.#last?.done !== false;
  }

  get warning(): PinReport['error'] {
    const message = this.#last?.problem;
    return message ? { reason: 'PreloadFailed', message } : undefined;
  }

  /** Undefined while no pin that asks for it holds, as during a repair or an outage. It is then loaded again. */
  follow(pin: DeliveredPin | undefined): void {
    if (pin === this.#last?.pin) return;
    const last = pin && { pin, done: false };
    this.#last = last;
    if (!last) return;
    this.#preload(last.pin).then(
      () => Object.assign(last, { done: true }),
      (error: unknown) => Object.assign(last, { done: true, problem: messageOf(error) }),
    );
  }
}
