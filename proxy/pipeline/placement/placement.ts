import { type Ending, type Inference, isUnload } from '../../inference.ts';
import type { Call, Plan } from '../../protocols/protocol.ts';
import type { Attempt } from '../attempt.ts';
import { PlacementGuard } from './guard.ts';
import { gpuPercentFor } from './measure.ts';

/** The least share of the model that this request needs in GPU memory. */
export function minimumFor({ route, connection }: Attempt, request: Inference): number {
  return isUnload(request) ? 0 : Math.max(connection.backend.minGpuPercent ?? 0, route.minGpuPercent ?? 0);
}

/** One attempt's `gpu_percent`: enforced where there is a minimum, and otherwise only measured. */
export class Placement {
  readonly #attempt: Attempt;
  readonly #request: Inference;
  readonly #guard: PlacementGuard | undefined;
  #ending: Ending | undefined;

  constructor(attempt: Attempt, request: Inference) {
    const minimum = minimumFor(attempt, request);
    this.#attempt = attempt;
    this.#request = request;
    this.#guard = minimum > 0 ? new PlacementGuard(attempt, minimum) : undefined;
  }

  get isEnforced(): boolean {
    return this.#guard !== undefined;
  }

  admit(plan: Plan): Promise<void> | undefined {
    return this.#guard?.admit(this.#request, plan);
  }

  watch(call: Call): Call {
    return this.#guard?.watch(call) ?? call;
  }

  answered(ending: Ending): void {
    this.#ending = ending;
  }

  /** Does nothing unless there is a whole answer. It may close the connection, so it comes after every other check. */
  async confirm(): Promise<void> {
    const [attempt, ending] = [this.#attempt, this.#ending];
    if (!ending || isUnload(this.#request)) return;
    if (this.#guard) return this.#guard.confirm(ending);
    const gpuPercent = await gpuPercentFor(attempt, ending);
    if (gpuPercent !== undefined) attempt.answeredBy({ ...attempt.connection.check, gpuPercent });
  }
}
