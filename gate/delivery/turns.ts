// Delivery's own use of the server, which waits its turn as a caller's does.

import { canonicalName } from '../../core/table/model-name.ts';
import type { Launches } from '../../core/upstream/launches.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import type { DeliveredPin } from '../../delivery/pins.ts';
import type { Inference } from '../../proxy/inference.ts';
import { type ProxyState, RequestContext } from '../../proxy/pipeline/context.ts';
import { infer } from '../../proxy/pipeline/pipeline.ts';
import { GateCaller, ownIdentity } from '../callers/caller.ts';
import type { Usage } from '../callers/usage.ts';
import { unpinnedUse } from '../ollama/runner-use.ts';
import type { FairQueue } from '../queue/fair-queue.ts';

/** A model for embeddings refuses the first. */
const LOADS: Inference[] = [
  { kind: 'completion', prompt: '', stream: false, sampling: {} },
  { kind: 'embedding', inputs: [] },
];

/** Loads by the request path, so that the load waits its turn and has the very options that a request will have. */
export async function preload(state: ProxyState, usage: Usage, pin: DeliveredPin): Promise<void> {
  const { resource, model, digest, trial } = pin;
  const terms = {
    resource,
    digests: [digest],
    tokens: trial.tokens,
    outputAtMost: true,
    truncateEmbeddings: false,
    thinkIfAble: false,
    wait: true,
  };
  const caller = new GateCaller(ownIdentity('preload'), { terms, accepted: [digest], serverNames: true }, usage);
  let failure: Error | undefined;
  for (const request of LOADS) {
    const context = new RequestContext(state, { caller, background: true });
    const load = async (): Promise<undefined> => {
      context.resolve(model);
      await infer(context, request);
    };
    const untrack = state.track(context);
    const error = await context.run('preload', load, (refusal) => refusal).finally(untrack);
    if (!error) return;
    failure = error;
    if (error.code !== 'invalid_request') break;
  }
  throw failure;
}

/** Returns a function that frees the slot. A trial never shares a runner with a version of another kind of template. */
export async function trialTurn(
  queue: FairQueue,
  ollama: OllamaClient,
  launches: Launches,
  model: string,
  signal: AbortSignal,
): Promise<() => void> {
  const use = await unpinnedUse(ollama, launches, await ollama.tags(), model);
  const runner = use && { ...use, guarded: true };
  return (await queue.turn({ caller: ownIdentity('trial'), model: canonicalName(model), runner, signal })).release;
}
