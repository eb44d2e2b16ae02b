import { UpstreamError } from '../../core/upstream/error.ts';
import type { Inference } from '../../proxy/inference.ts';
import type { Attempt } from '../../proxy/pipeline/attempt.ts';
import type { Answer, Emit } from '../../proxy/pipeline/lease.ts';
import type { Verifier } from '../../proxy/pipeline/pinned-connection.ts';
import { promptBytes } from '../../proxy/pipeline/prompt-size.ts';
import { ServerLease } from '../../proxy/pipeline/server-lease.ts';
import { callerOf } from '../callers/caller.ts';
import type { Crashes } from '../callers/crashes.ts';
import type { Turn } from '../queue/fair-queue.ts';

export interface Blame {
  crashes: Crashes;
  turn: Turn;
  /** The runner has died under this request before. */
  isReplay: boolean;
}

/** A lease on the gate's Ollama. When the runner dies, each request that it had is tried again alone, to find the cause. */
export class LocalLease extends ServerLease {
  readonly #attempt: Attempt;
  readonly #request: Inference;
  readonly #blame: Blame;

  constructor(attempt: Attempt, request: Inference, verifier: Verifier, blame: Blame) {
    super(attempt, request, verifier);
    this.#attempt = attempt;
    this.#request = request;
    this.#blame = blame;
  }

  override async call(emit: Emit | undefined): Promise<Answer> {
    const { crashes, turn, isReplay } = this.#blame;
    const { context, connection } = this.#attempt;
    const who = () => [callerOf(context).name, this.target.serverName] as const;
    try {
      const answer = await super.call(emit);
      if (isReplay) crashes.clear(...who());
      return answer;
    } catch (error) {
      if (!(error instanceof UpstreamError) || !error.details.crashed || error.details.dropped) throw error;
      crashes.suspect(...who());
      // A model that fails a harmless prompt too is broken, and that is no caller's doing.
      const answersOthers =
        error.details.inputOnly && (!turn.ranAlone || (await (connection.endpoint.control ?? true)));
      if (!answersOthers) throw error.with({ inputOnly: false, crashed: turn.ranAlone });
      if (turn.ranAlone) crashes.charge(...who(), promptBytes(this.#request), isReplay);
      const runsAgain = !isReplay && context.streamedTokens === 0;
      if (isReplay) crashes.check(...who(), () => promptBytes(this.#request));
      throw error.with({ runsAgain, crashed: turn.ranAlone && !runsAgain });
    }
  }
}
