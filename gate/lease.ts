import type { UpstreamError } from '../core/upstream/error.ts';
import type { Inference } from '../proxy/inference.ts';
import type { Attempt } from '../proxy/pipeline/attempt.ts';
import type { Answer, Emit } from '../proxy/pipeline/lease.ts';
import type { Verifier } from '../proxy/pipeline/pinned-connection.ts';
import { ServerLease } from '../proxy/pipeline/server-lease.ts';
import type { Plan } from '../proxy/protocols/protocol.ts';
import { callerOf } from './callers/caller.ts';
import type { Crashes } from './callers/crashes.ts';
import type { Turn } from './queue/turn.ts';

export interface Blame {
  crashes: Crashes;
  turn: Turn;
  /** The runner has died under this request before. */
  isReplay: boolean;
}

/** A lease on the gate's server. When the runner dies, each request that it had is tried again alone, to find the cause. */
export class LocalLease extends ServerLease {
  readonly #blame: Blame;

  constructor(attempt: Attempt, request: Inference, verifier: Verifier, blame: Blame) {
    super(attempt, request, verifier);
    this.#blame = blame;
  }

  override async call(emit: Emit | undefined): Promise<Answer> {
    const { turn } = this.#blame;
    const answer = await super.call(emit).catch((error: unknown) => Promise.reject(turn.signal.reason ?? error));
    turn.promptMs = (answer.ending.timings.prompt ?? 0) / 1e6;
    if (this.#blame.isReplay) this.#blame.crashes.clear(callerOf(this.attempt.context).name, this.target.serverName);
    return answer;
  }

  protected override startDeadline(): void {
    const { turn } = this.#blame;
    // One that has been taken back already never starts.
    if (turn.state === 'running') super.startDeadline();
    else turn.onStart = () => super.startDeadline();
  }

  protected override async diagnose(failure: UpstreamError, plan: Plan): Promise<UpstreamError> {
    this.#blame.turn.commit();
    // Another request has crashed the runner, and its control prompt must not be shared with this one.
    if (failure.details.runnerGone) return failure.with({ inputOnly: true });
    if (!failure.details.crashed) return super.diagnose(failure, plan);
    const { crashes, turn, isReplay } = this.#blame;
    const { context, connection } = this.attempt;
    const [caller, model] = [callerOf(context).name, this.target.serverName];
    // Before the control prompt, which no other request of this caller's may then crash.
    crashes.suspect(caller, model);
    const error = await super.diagnose(failure, plan);
    if (error.kind !== failure.kind) return error;
    const alone = crashes.wasAlone(model, turn.beside);
    // A model that fails a harmless prompt too is broken, and that is no caller's doing.
    const answersOthers = !alone || (error.details.inputOnly && (await (connection.endpoint.control ?? true)));
    if (!answersOthers) return error.with({ inputOnly: false });
    if (alone) crashes.charge(caller, model, plan.bytes, isReplay);
    crashes.check(caller, model, () => plan.bytes);
    const runsAgain = !isReplay && context.streamedTokens === 0;
    return error.with({ runsAgain, crashed: alone && !runsAgain });
  }
}
