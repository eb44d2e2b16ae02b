import { DEFAULT_CALLER_PRIORITY } from '../../core/table/gate.ts';
import type { DeliveredPin } from '../../delivery/pins.ts';
import type { Inference } from '../../proxy/inference.ts';
import { RequestContext } from '../../proxy/pipeline/context.ts';
import { answer } from '../../proxy/pipeline/pipeline.ts';
import type { ProxyState } from '../../proxy/pipeline/state.ts';

const CALLER = { name: 'preload', label: 'preload', priority: DEFAULT_CALLER_PRIORITY };
/** A model for embeddings refuses the first. */
const LOADS: Inference[] = [
  { kind: 'completion', prompt: '', stream: false, sampling: {} },
  { kind: 'embedding', inputs: [] },
];

/** By the request path, so that it takes its turn and has the very options that a request will have. */
export async function preload(state: ProxyState, { resource, model, digest, trial }: DeliveredPin): Promise<void> {
  const terms = {
    resource,
    digests: [digest],
    tokens: trial.tokens,
    outputAtMost: true,
    truncateEmbeddings: false,
    thinkIfAble: false,
    wait: true,
  };
  const errors: Error[] = [];
  for (const request of LOADS) {
    const context = new RequestContext(state, { caller: CALLER, background: true, terms });
    const load = async (): Promise<undefined> => {
      context.resolve(model);
      await answer(context, request);
    };
    const untrack = state.track(context);
    const error = await context.run('preload', load, (refusal) => refusal).finally(untrack);
    if (!error) return;
    errors.push(error);
    if (error.code !== 'invalid_request') break;
  }
  throw errors.at(-1);
}
