import * as z from 'zod';
import { GATE_CALLERS, GATE_UNPINNED } from '../../core/table/gate.ts';
import { integer, modelName, priority } from './fields.ts';
import { withRules } from './rule.ts';

const names = z.array(z.string().min(1).max(63)).max(64).default([]);

const callerPriority = withRules(
  z.object({
    priority: priority.describe('Lower goes first.'),
    namespaces: names.describe('The namespaces whose sidecars get it.'),
    keys: names.describe('The keys that get it, by the names of their files.'),
    preemptible: z
      .boolean()
      .optional()
      .describe('If true, a request of theirs is stopped for a better one, and runs again later.'),
  }),
  {
    cel: 'size(self.namespaces) + size(self.keys) > 0',
    holds: ({ namespaces, keys }) => namespaces.length + keys.length > 0,
    message: 'matches no caller: list namespaces or keys',
  },
);

const callerLimit = z.object({
  namespaces: names.describe('The namespaces whose sidecars it holds for.'),
  keys: names.describe('The keys that it holds for. With no namespaces and no keys, it holds for every caller.'),
  models: z
    .array(modelName)
    .max(64)
    .optional()
    .describe('The only models that the caller may use or see. Others are 403. Unset: all.'),
  maxRunning: integer(1, 1024).optional().describe("The caller's requests that run at once. Further requests wait."),
  tokensPerDay: integer(1, Number.MAX_SAFE_INTEGER)
    .optional()
    .describe("The caller's prompt and output tokens in a UTC day, at each gate. Further requests are 429."),
});

export const gateSpec = z.object({
  callers: z
    .enum(GATE_CALLERS)
    .default('Anyone')
    .describe("Anyone, or Authenticated: only callers with a key, and sidecars in a pin's consumer namespaces."),
  unpinned: z
    .enum(GATE_UNPINNED)
    .default('Refuse')
    .describe('Refuse: only pins are served. Pass: other models, and their management, go through to Ollama.'),
  prune: z
    .boolean()
    .default(false)
    .describe('If true, the gate removes a model that it delivered, an hour after its pin has gone.'),
  priorities: z
    .array(callerPriority)
    .max(32)
    .default([])
    .describe('Who goes first in the queue. The first match wins, and the rest have 100.'),
  limits: z
    .array(callerLimit)
    .max(32)
    .optional()
    .describe('What callers may use. The first match wins, and holds for each caller by itself.'),
});

export type GateSpec = z.output<typeof gateSpec>;
