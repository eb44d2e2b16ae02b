import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ProxyError } from '../../errors.ts';
import type { ProxyState } from '../../pipeline/context.ts';
import { RequestContext, type RequestOptions } from '../../pipeline/context.ts';
import { rehearse } from '../../pipeline/inspect.ts';
import { infer } from '../../pipeline/pipeline.ts';
import { describeError, type ItemResult, type Job } from './job.ts';
import type { Item } from './request.ts';

const MAX_WIDTH = 256;

export interface Work {
  state: ProxyState;
  job: Job;
  options: RequestOptions;
  dryRun: boolean;
}

/** Resolves when every item has its result, or the job has been cancelled. Each model goes at its own pace. */
export function runJob(work: Work): Promise<unknown> {
  const running = new Set<RequestContext>();
  const { signal } = work.job.cancelled;
  signal.addEventListener('abort', () => {
    for (const context of running) context.abort(signal.reason);
  });
  const byModel = Map.groupBy(work.job.indexes(), (index) => pinOf(work.state, work.job.pending(index)?.model));
  return Promise.all([...byModel].map(([model, indexes]) => runItems(work, model, indexes, running)));
}

/** Keeps as many items under way as the model has slots. An item's timeout starts only when it has one. */
async function runItems(
  work: Work,
  model: string | undefined,
  indexes: number[],
  running: Set<RequestContext>,
): Promise<void> {
  const { state, job } = work;
  const queue = indexes.values();
  async function worker(): Promise<void> {
    for (const index of queue) {
      const item = job.pending(index);
      if (!item || job.cancelled.signal.aborted) return;
      const context = new RequestContext(state, { ...work.options, background: true });
      running.add(context);
      const result = await context.run(
        'batch item',
        () => runItem(work, context, item),
        (error) => failure(item, error),
      );
      running.delete(context);
      if (result) job.settle(index, result);
      // Items that fail or finish without any I/O would otherwise hold up every other request.
      await nextTurn();
    }
  }
  await Promise.all(Array.from({ length: Math.min(await slotsOf(state, model), indexes.length) }, worker));
}

/** The route is looked up for each item, so a pin that is changed or revoked takes effect within a job. */
async function runItem({ dryRun }: Work, context: RequestContext, { id, model, request }: Item): Promise<ItemResult> {
  context.resolve(model);
  if (dryRun) {
    const { backend, spec } = rehearse(context, request);
    return {
      id,
      content: '',
      finish_reason: 'dry_run',
      tokens: 0,
      backend: backend.name,
      model_digest: spec.digests?.[0] ?? null,
    };
  }
  const { output, ending, provenance } = await infer(context, request);
  return {
    id,
    content: output.text,
    finish_reason: ending.finish === 'length' ? 'length' : 'stop',
    tokens: ending.outputTokens ?? 0,
    backend: provenance.backend,
    model_digest: provenance.model_digest,
  };
}

function failure({ id }: Item, error: ProxyError): ItemResult {
  return {
    id,
    content: '',
    finish_reason: 'error',
    tokens: 0,
    backend: null,
    model_digest: null,
    error: describeError(error),
  };
}

/** One name for all the spellings of a model. Those that name none share a name too, and fail one by one. */
function pinOf({ table }: ProxyState, name: string | undefined): string | undefined {
  return table.find(name)?.model.names[0];
}

async function slotsOf({ table, backends }: ProxyState, name: string | undefined): Promise<number> {
  const targets = table.find(name)?.targets ?? [];
  await backends.refresh?.(targets);
  const slots = targets.reduce(
    (total, target) => total + target.backend.concurrency * Math.max(1, backends.endpointsOf(target).length),
    0,
  );
  return Math.min(Math.max(1, slots), MAX_WIDTH);
}
