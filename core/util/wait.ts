type StartTimer = (expire: () => void, ms: number) => NodeJS.Timeout;

/** Whether the promise settled, either way, in time. The promise is left to run on. */
export function settledWithin(promise: Promise<unknown>, ms: number, start: StartTimer = setTimeout): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = start(() => resolve(false), ms);
    const settled = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    promise.then(settled, settled);
  });
}

/** A timeout that is nearly always cleared. Node keeps the list of unreferenced timers, and would rebuild any other. */
export function startTimeout(expire: () => void, ms: number): NodeJS.Timeout {
  return setTimeout(expire, ms).unref();
}

const STEPS = 10;

/**
 * A timeout for a server's reply, which `clearTimeout` ends. It counts in steps, so that time for which this process
 * was itself held up, with the reply waiting unread, uses up one step and is not blamed on the server.
 */
export function startReplyTimeout(expire: () => void, ms: number): NodeJS.Timeout {
  let steps = 0;
  const timer = setInterval(() => {
    if (++steps < STEPS) return;
    clearInterval(timer);
    expire();
  }, ms / STEPS).unref();
  return timer;
}
