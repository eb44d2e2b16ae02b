// The gate's queue before a model of a server, for tests that run on fake timers.
import { vi } from 'vitest';
import { FairQueue } from '../../gate/queue/fair-queue.ts';
import { History } from '../../gate/queue/turn.ts';
import { TakenBack } from '../../proxy/pipeline/lease.ts';

export const pass = (ms = 0) => vi.advanceTimersByTimeAsync(ms);

export function sleep(ms, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    if (ms === 0) return resolve();
    const timer = setTimeout(resolve, ms);
    signal?.addEventListener('abort', () => {
      clearTimeout(timer);
      reject(signal.reason);
    });
  });
}

/** As Ollama does, it prepares each request at once, and then gives out a model's slots in order of arrival. */
class Server {
  /** The requests that it has, and the most that it has had. */
  open = 0;
  mostOpen = 0;
  busyMs = 0;
  /** The prompts that it evaluated because no slot had the turn before. */
  coldPrompts = 0;
  #models = new Map();

  constructor(slots, setUpMs) {
    Object.assign(this, { slots, setUpMs });
  }

  async answer({ model, ms, promptMs, conversation }, signal, firstToken) {
    if (!this.#models.has(model)) this.#models.set(model, { free: Array(this.slots).fill(undefined), waiting: [] });
    const { free, waiting } = this.#models.get(model);
    this.mostOpen = Math.max(this.mostOpen, ++this.open);
    try {
      await sleep(this.setUpMs, signal);
      const cached = free.length > 0 ? free.splice(free.indexOf(conversation), 1)[0] : await waitIn(waiting, signal);
      const began = performance.now();
      try {
        const isCold = conversation === undefined || cached !== conversation;
        if (isCold) this.coldPrompts += 1;
        await sleep(isCold ? promptMs : 0, signal);
        firstToken();
        await sleep(ms, signal);
        return isCold ? promptMs : 0;
      } finally {
        this.busyMs += performance.now() - began;
        if (waiting.length > 0) waiting.shift()(conversation);
        else free.push(conversation);
      }
    } finally {
      this.open -= 1;
    }
  }
}

function waitIn(line, signal) {
  return new Promise((resolve, reject) => {
    line.push(resolve);
    signal.addEventListener('abort', () => {
      if (!line.includes(resolve)) return;
      line.splice(line.indexOf(resolve), 1);
      reject(signal.reason);
    });
  });
}

/** `ask` sends one request as the gate's backend does. `requests` has what became of each. */
export function simulate({ slots = 1, concurrency = 8, setUpMs = 200, sendsAhead = true, fits } = {}) {
  const server = new Server(slots, setUpMs);
  const queue = new FairQueue({ slots: () => slots, concurrency: () => concurrency, sendsAhead, fits });
  const requests = [];

  async function ask(name, options = {}) {
    const { model = 'a', ms = 1000, promptMs = 0, priority = 100, stream = false, conversation, ...rest } = options;
    const { preemptible, size = 1000, timeoutMs = 3_600_000, ...claim } = rest;
    const history = new History();
    const request = { name, options, history, arrivedAt: performance.now(), answers: 0, streams: 0, heldMs: 0 };
    requests.push(request);
    while (!request.outcome) {
      let turn;
      try {
        turn = await queue.take({
          caller: { name, label: name, priority },
          model,
          queue: { name: model, size, timeoutMs },
          signal: new AbortController().signal,
          history,
          yieldsUntil: claim.background || preemptible ? Number.POSITIVE_INFINITY : undefined,
          ...claim,
        });
        const showsOutput = stream || turn.needsProgress;
        const evaluatedMs = await server.answer({ model, ms, promptMs, conversation }, turn.signal, () => {
          if (showsOutput) turn.output();
          if (!stream) return;
          turn.commit();
          request.streams += 1;
          request.firstTokenMs = performance.now() - request.arrivedAt;
        });
        turn.commit();
        turn.output();
        turn.promptMs = evaluatedMs;
        Object.assign(request, { outcome: 'ok', answers: request.answers + 1, heldMs: turn.heldMs });
      } catch (error) {
        if (!(error instanceof TakenBack)) request.outcome = error.code ?? error.message;
      } finally {
        turn?.release();
      }
    }
    request.ms = performance.now() - request.arrivedAt;
    return request;
  }

  /** Clients that each ask again just after an answer. */
  const loop = (clients, name, options) =>
    Array.from({ length: clients }, async () => {
      for (let sent = 0; sent < 5000; sent++) await ask(name, options).then(() => sleep(2));
    });

  /** An agent's conversation, whose next turn comes `gapMs` after each answer. */
  async function converse(name, { turns = 4, gapMs = 10, ...options } = {}) {
    const conversation = `conversation ${requests.length}`;
    const messages = [];
    for (let turn = 0; turn < turns; turn++) {
      messages.push({ role: 'user', text: `${conversation}, turn ${turn}` });
      await ask(name, { promptMs: 1000, ms: 300, conversation, messages: [...messages], ...options });
      messages.push({ role: 'assistant', text: 'an answer' });
      await sleep(gapMs);
    }
  }

  const answered = (name) => requests.filter((each) => each.name === name && each.outcome === 'ok');
  return { server, queue, requests, ask, loop, converse, answered };
}
