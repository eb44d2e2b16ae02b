import { setMaxListeners } from 'node:events';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { backoffDelay } from '../../../core/util/backoff.ts';
import { Turns } from '../../../core/util/turns.ts';
import { ProxyError } from '../../errors.ts';
import type { ProxyState } from '../../pipeline/context.ts';
import { RequestContext, type RequestOptions } from '../../pipeline/context.ts';
import { rehearse } from '../../pipeline/inspect.ts';
import { infer } from '../../pipeline/pipeline.ts';

import type { Route } from '../../routing/route-table.ts';
import { describeError, type ItemResult, itemBytes, type Job } from './job.ts';

import type { Item } from './request.ts';

/** The items that one caller has under way, over all its batches. */
const MAX_WIDTH = 256;
/** An answer that never finds room would otherwise take the server's time for ever. */
const MAX_LOST_ANSWERS = 3;
const BUSY_BACKOFF = { firstMs: 250, maxMs: 10_000 };

export class ItemTurns {
  readonly #byCaller = new Map<string | undefined, { turns: Turns; users: number }>();

  async run<T>(caller: string | undefined, signal: AbortSignal, work: () => Promise<T>): Promise<T> {
    const own = this.#byCaller.get(caller) ?? { turns: new Turns(MAX_WIDTH), users: 0 };
    this.#byCaller.set(caller, own);
    own.users += 1;
    return own.turns.run(work, 0, signal).finally(() => --own.users === 0 && this.#byCaller.delete(caller));
  }
}

export interface Work {
  state: ProxyState;
  job: Job;
  options: RequestOptions;
  dryRun: boolean;
  turns: ItemTurns;
}

/** Resolves when every item has its result, or the job has been cancelled. Each model goes at its own pace. */
export function runJob(work: Work): Promise<unknown> {
  const running = new Set<RequestContext>();
  const { signal } = work.job.cancelled;
  setMaxListeners(0, signal);
  signal.addEventListener('abort', () => {
    for (const context of running) context.abort(signal.reason);
  });
  const byModel = Map.groupBy(
    work.job.indexes(),
    (index) => routeOf(work, work.job.pending(index)?.model)?.model.resource,
  );
  return Promise.all([...byModel].map(([, indexes]) => runItems(work, indexes, running)));
}

/** Keeps as many items under way as the model has slots. An item's timeout starts only when it has one. */
async function runItems(work: Work, indexes: number[], contexts: Set<RequestContext>): Promise<void> {
  const { job } = work;
  const queue = indexes.values();
  async function worker(): Promise<void> {
    for (const index of queue) {
      const item = job.pending(index);
      if (!item || job.cancelled.signal.aborted) return;
      const { signal } = job.cancelled;
      const running = work.turns.run(work.options.caller?.name, signal, () => settle(work, item, contexts));
      const result = await running.catch((error: unknown) => (signal.aborted ? undefined : Promise.reject(error)));
      if (result) job.settle(index, result);
      // Items that fail or finish without any I/O would otherwise hold up every other request.
      await nextTurn();
    }
  }
  await Promise.all(
    Array.from({ length: Math.min(await slotsOf(work, job.pending(indexes[0] ?? 0)?.model), indexes.length) }, worker),
  );
}

/** An item that finds no room is tried again, since a batch may wait for ever. Undefined if the job is cancelled. */
async function settle(work: Work, item: Item, running: Set<RequestContext>): Promise<ItemResult | undefined> {
  const { state, job, options } = work;
  const { signal } = job.cancelled;
  for (let tries = 1, lost = 0; !signal.aborted; tries++) {
    const context = new RequestContext(state, { ...options, background: true });
    running.add(context);
    const outcome = await context.run<ItemResult | ProxyError>(
      'batch item',
      () => runItem(work, context, item),
      (error) => error,
    );
    running.delete(context);
    if (!(outcome instanceof ProxyError)) return outcome;
    if (outcome.code === 'unauthorized' && options.caller) cancel(job, outcome);
    else if (outcome.code !== 'busy' || (context.memory.lostAnswer && ++lost >= MAX_LOST_ANSWERS))
      return failure(item, outcome);
    else await sleep(backoffDelay(tries, BUSY_BACKOFF), undefined, { signal }).catch(() => {});
  }
  return undefined;
}

/** The route is looked up for each item, so a pin that is changed or revoked takes effect within a job. */
async function runItem({ dryRun }: Work, context: RequestContext, item: Item): Promise<ItemResult> {
  const { id, model, request } = item;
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
  // The store counts the prompt, but not the copies that sending it makes.
  context.memory.take(itemBytes(item));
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

/** Fails the items that are left. The results so far can still be read, as with a new key of the same name. */
function cancel(job: Job, error: ProxyError): void {
  for (const index of job.indexes()) {
    const item = job.pending(index);
    if (item) job.settle(index, failure(item, error));
  }
  job.cancelled.abort(error);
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

/** Undefined for a name that the caller cannot use. Its items then fail one by one. */
export function routeOf(
  { state: { table }, options }: Pick<Work, 'state' | 'options'>,
  name: string | undefined,
): Route | undefined {
  try {
    return options.caller ? options.caller.resolve(table, name) : table.find(name);
  } catch {
    return undefined;
  }
}

async function slotsOf(work: Work, name: string | undefined): Promise<number> {
  const { backends } = work.state;
  const targets = routeOf(work, name)?.targets ?? [];
  await backends.refresh?.(targets);
  const slots = targets.reduce(
    (total, target) =>
      total +
      (backends.slotsOf?.(target) ?? target.backend.concurrency) * Math.max(1, backends.endpointsOf(target).length),
    0,
  );
  return Math.min(Math.max(1, slots), MAX_WIDTH);
}
