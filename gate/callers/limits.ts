import { Turns } from '../../core/util/turns.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Middleware } from '../../proxy/listeners/http/api.ts';
import type { Connections } from '../../proxy/listeners/http/connections.ts';
import { callerOf } from './caller.ts';

export const MAX_CONNECTIONS = { app: 2048, admin: 256 };
/** Each has a connection of its own, so one caller can keep at most half of those busy. */
const MAX_REQUESTS = MAX_CONNECTIONS.app / 2;
const QUESTIONS_AT_ONCE = 4;
/** A question that takes longer, such as a pull, waits for something else than the server's processor. */
const QUESTION_HOLD_MS = 5000;
/** These take no slot, yet each costs Ollama a read of its store. Lists are shared among callers, and so cost less. */
const QUESTIONS = /^(POST|DELETE) \/api\/(show|pull|push|create|copy|delete|blobs)|^GET (\/api\/blobs|.*\/health$)/;

/** Bounds the requests that one caller has open, and the questions that it has Ollama answer at once. */
export function limitCallers(connections: Connections): Middleware {
  const open = new Map<string, { requests: number; questions: Turns }>();
  return (next, route) => {
    const isQuestion = QUESTIONS.test(route);
    return async (exchange, params, query) => {
      const { context, request, reply } = exchange;
      const caller = callerOf(context);
      const own = open.get(caller.name) ?? { requests: 0, questions: new Turns(QUESTIONS_AT_ONCE, QUESTION_HOLD_MS) };
      if (own.requests >= MAX_REQUESTS)
        throw new ProxyError('busy', `this caller has ${MAX_REQUESTS} requests open already`);
      open.set(caller.name, own);
      own.requests += 1;
      const idle = connections.use(request.socket, caller);
      // The count ends with the handler, which may outlast a client that has left.
      const closed = reply.closed();
      const handle = async () => next(exchange, params, query);
      try {
        await (isQuestion ? own.questions.run(handle, 0, context.signal) : handle());
      } finally {
        void closed.then(() => {
          idle();
          if (--own.requests === 0) open.delete(caller.name);
        });
      }
    };
  };
}
