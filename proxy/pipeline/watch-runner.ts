import { Connection } from '../../core/upstream/connection.ts';
import { rowsOf, runtimeMatches } from '../../core/upstream/pin.ts';
import { type Inference, isLoad, keepAliveMs } from '../inference.ts';
import type { Plan } from '../protocols/protocol.ts';
import type { RunnerCall } from '../runners/calls.ts';
import type { Attempt } from './attempt.ts';

/** A model slows down as its window fills. */
const OVERDUE_FACTOR = 4;

/** Makes an attempt's calls under the watch of their runner, if the server is Ollama. */
export function watchRunner<T>(attempt: Attempt, request: Inference, plan: Plan, send: () => Promise<T>): Promise<T> {
  const { state, slot } = attempt.context;
  const signal = slot?.signal ?? attempt.context.signal;
  const { session, endpoint, check } = attempt.connection;
  const { server, target } = endpoint;
  const { transport: connection } = session;
  const { listing, model, runtime } = check;
  if (!listing || !(connection instanceof Connection)) return send();

  const embeds = request.kind === 'embedding';
  const call: RunnerCall = {
    connection,
    streams: !embeds && (request.stream || attempt.watched),
    terms: () => ({
      model,
      digests: rowsOf(listing).map(({ digest }) => digest),
      embeds,
      options: { num_ctx: plan.contextTokens, ...plan.runnerOptions },
      fields: { shift: embeds ? undefined : false, keep_alive: keepAliveMs(plan.keepAlive) === 0 ? 0 : undefined },
      window: plan.window,
      // From 0.30, `shift` is a setting of the runner.
      isPlain: Object.keys(plan.runnerOptions ?? {}).length === 0 && !runtimeMatches(runtime ?? '', '>=0.30.0-0'),
      balanced: server.balanced,
      // The endpoint's protocol made the call's own connection too.
      connect: () => server.dial().transport as Connection,
    }),
    // A token of the prompt takes no longer than one of the answer.
    isOverdue: (ms) =>
      target.stats.rates.outputTokens(ms) > OVERDUE_FACTOR * Math.min(plan.bytes + plan.outputTokens, plan.window),
  };
  const address = 'url' in server.address ? server.address.url : server.address.path;
  async function sendChecked(wasHeld: boolean): Promise<T> {
    // The check of the pin has to be a recent one when the prompt goes.
    if (wasHeld) await attempt.connection.confirm();
    return send();
  }
  return state.runners.of(address, model).run(call, signal, sendChecked, () => !isLoad(request));
}
