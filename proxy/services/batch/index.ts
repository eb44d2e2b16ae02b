import type { IncomingHttpHeaders } from 'node:http';
import { ProxyError } from '../../errors.ts';
import type { HttpApi } from '../../listeners/http/api.ts';
import type { Exchange } from '../../listeners/http/exchange.ts';
import type { ProxyState } from '../../pipeline/context.ts';
import { describeError, Job } from './job.ts';
import { decodeBatch, type Item } from './request.ts';
import { JobStore } from './store.ts';
import { ItemTurns, routeOf, runJob } from './worker.ts';

export const BATCH_PATH = '/api/v1/batch';

export function batch(state: ProxyState): HttpApi {
  const store = new JobStore(state);
  const turns = new ItemTurns();
  state.closed.addEventListener('abort', () => {
    for (const job of store.all()) store.remove(job);
  });

  async function submit(exchange: Exchange): Promise<void> {
    const { reply, request, context } = exchange;
    const { job, dryRun } = await readJob(exchange);
    store.add(job, context.caller);
    // The store accounts for the items from here on.
    context.memory.release();
    const done = runJob({ state, job, options: context.options, dryRun, turns }).then(() => store.finished(job));
    reply.headers.Location = `${BATCH_PATH}/${job.id}`;
    if (wantsAsync(request.headers)) {
      reply.headers['Preference-Applied'] = 'respond-async';
      return reply.json(job, 202);
    }
    const { signal } = context;
    signal.addEventListener('abort', () => store.remove(job));
    await done;
    signal.throwIfAborted();
    const { aborted, reason } = job.cancelled.signal;
    if (aborted)
      throw reason instanceof ProxyError ? reason : new ProxyError('not_found', `batch ${job.id} was cancelled`);
    exchange.sendWithinBudget(job);
  }

  return {
    prefix: BATCH_PATH,
    routes: {
      [`POST ${BATCH_PATH}`]: submit,
      [`GET ${BATCH_PATH}`]: (exchange) => {
        const { caller } = exchange.context;
        // Behind an Ingress all anonymous callers are one, so only a job's id leads to it.
        exchange.sendWithinBudget({ batches: caller?.anonymous ? [] : store.of(caller?.name) });
      },
      [`GET ${BATCH_PATH}/:id`]: (exchange, { id }) =>
        exchange.sendWithinBudget(store.get(String(id), exchange.context.caller)),
      [`DELETE ${BATCH_PATH}/:id`]: ({ reply, context }, { id }) => {
        const job = store.get(String(id), context.caller);
        store.remove(job);
        reply.json({ batch_id: job.id, deleted: true });
      },
    },
    error: (error) => ({ error: describeError(error) }),
  };
}

export function wantsAsync({ prefer }: IncomingHttpHeaders): boolean {
  return /(^|[\s,])respond-async($|[\s,;])/i.test(String(prefer));
}

async function readJob(exchange: Exchange): Promise<{ job: Job; dryRun: boolean }> {
  const { items, model, dryRun } = decodeBatch(await exchange.json(), exchange.state.limits.batchItems);
  // An item's own model fails that item alone; a wrong one for the whole batch is better heard at once.
  if (items.some((item) => item.model === model)) exchange.context.resolve(model);
  const mostTokens = ({ model, request }: Item) =>
    dryRun ? 0 : Math.min(request.outputTokens, routeOf(exchange.context, model)?.model.context.maxOutputTokens ?? 0);
  return { job: new Job(items, mostTokens), dryRun };
}
