// What a gate tells `modelpin top`. The reader writes a newline to the gate's socket, and gets one line of JSON.

import * as z from 'zod';

/** In a gate's state folder. It holds a socket for each gate that runs there, and only their user may enter it. */
export const ACTIVITY_FOLDER = 'top';

/** A list that a gate has cut short says how many rows it left out. */
const bounded = <Row extends z.ZodType>(row: Row) => z.object({ rows: z.array(row), omitted: z.int() });

/** The requests of one caller for one model, at one priority. */
const requestGroup = z.object({
  caller: z.string(),
  model: z.string(),
  /** Null for background work, which comes after every priority. */
  priority: z.number().nullable(),
  requests: z.int(),
  longestSeconds: z.number(),
  /** The caller's limit, over all its models. */
  maxRunning: z.number().nullable(),
});

const requests = bounded(requestGroup).extend({ requests: z.int() });

const loadedModel = z.object({
  model: z.string(),
  digest: z.string(),
  bytes: z.number().nullable(),
  gpuPercent: z.number().nullable(),
  contextTokens: z.number().nullable(),
});

const modelUse = z.object({
  model: z.string(),
  requests: z.number(),
  promptTokens: z.number(),
  outputTokens: z.number(),
});

const callerUse = z.object({
  caller: z.string(),
  tokens: z.number(),
  tokensPerDay: z.number().nullable(),
  models: bounded(modelUse),
});

export const activity = z.object({
  /** Null until the gate has a table. */
  backend: z.string().nullable(),
  port: z.int(),
  server: z.object({ name: z.string(), version: z.string().nullable(), error: z.string().nullable() }),
  /** Null if the server did not say. */
  loaded: bounded(loadedModel).nullable(),
  running: requests,
  waiting: requests,
  today: bounded(callerUse),
});

export type Activity = z.output<typeof activity>;
export type RequestGroup = z.output<typeof requestGroup>;
export type CallerUse = z.output<typeof callerUse>;
