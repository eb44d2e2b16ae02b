// Which running requests are stopped, to run again later, so that a better one need not wait for them.
import { chooseNext, hasSlot, type Load, type Running, type Waiting, type Work } from './next.ts';

/** For a server on which nothing can start: as few as let a better request start, and those that lose the least. */
export function chooseYielding<R extends Running>(waiting: readonly Waiting[], load: Load<R>): R[] {
  const best = waiting.reduce((least, { priority }) => Math.min(least, priority), Number.POSITIVE_INFINITY);
  const candidates = load.running
    .filter((request) => yieldsTo(request, best))
    .sort((a, b) => Number(b.isIdle) - Number(a.isIdle) || b.priority - a.priority || b.startedAt - a.startedAt);
  function makesRoom(stopped: readonly R[]): boolean {
    const running = load.running.filter((request) => !stopped.includes(request));
    const { next } = chooseNext(waiting, { ...load, running }) ?? {};
    if (!next || stopped.some(({ priority }) => priority <= next.priority)) return false;
    // llama-server is slow to drop a request that has no output yet, and meanwhile the two would share its cache.
    const takesItsSlot = stopped.length === 1 && !hasSlot(next, load);
    return takesItsSlot || stopped.every(({ answered }) => answered) || load.fits?.(next, load.running) !== false;
  }
  const enough = candidates.map((_, at) => candidates.slice(0, at + 1)).find(makesRoom) ?? [];
  return enough.reduceRight((needed, request) => {
    const fewer = needed.filter((other) => other !== request);
    return makesRoom(fewer) ? fewer : needed;
  }, enough);
}

/** For a request that is about to start: those whose model the server would first have to unload, and so wait for. */
export function chooseEvicted<R extends Running>(next: Work, { running, models }: Load<R>): R[] {
  if (running.length === 0 || models.isLoaded(next.model)) return [];
  return [...models.evictedBy(next.model)].flatMap((evicted) => {
    const users = running.filter(({ model }) => model === evicted);
    return users.every((request) => yieldsTo(request, next.priority)) ? users : [];
  });
}

/** To stop a request while its model loads would stop the load too. */
function yieldsTo(request: Running, priority: number): boolean {
  return request.priority > priority && request.loaded && request.mayYield();
}
