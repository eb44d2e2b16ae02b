import * as z from 'zod';
import { runnerOptionsSchema } from '../../core/table/runner-options.ts';
import { samplingSchema } from '../../core/table/sampling.ts';
import { OVERFLOW_ERRORS } from '../../core/table/table.ts';
import { deliverySpec } from './delivery.ts';
import { digest, duration, integer, keepAlive, modelName, objectName, priority, weight } from './fields.ts';
import { labelSelector } from './label-selector.ts';
import { presetOptions } from './preset-options.ts';
import { withRules } from './rule.ts';

/** Ollama raises a smaller window to this. */
export const MIN_TOKENS = 4;

const digests = z.array(digest).max(16);

const backendRef = withRules(
  z.object({
    name: objectName.describe('An InferenceBackend in this namespace.'),
    model: modelName.optional().describe('What this backend calls the model. Unset: spec.model.'),
    digest: digest.optional().describe("The model's digest on this backend. Unset: spec.digest."),
    alsoAccept: digests
      .optional()
      .describe('Further digests on this backend. Unset: spec.alsoAccept, or none if digest is set here.'),
    priority: priority.optional().describe("Replaces the backend's priority, for this model."),
    weight: weight.optional().describe("Replaces the backend's weight, for this model."),
    runnerOptions: runnerOptionsSchema.optional().describe("Ollama only: merged over the backend's, for this model."),
    presetOptions: presetOptions.optional().describe("LlamaServer only: merged over the backend's, for this model."),
    unverified: z
      .boolean()
      .default(false)
      .describe('Use this backend with no digest check. OpenAI, JsonLines, and LlamaServer with no gate need it.'),
  }),
  {
    cel: '!self.unverified || !(has(self.digest) || has(self.alsoAccept) && size(self.alsoAccept) > 0)',
    holds: ({ unverified, digest, alsoAccept = [] }) =>
      !unverified || (digest === undefined && alsoAccept.length === 0),
    message: 'an unverified backend is checked against no digest: remove its digests, or unverified',
  },
);

const context = withRules(
  z.object({
    tokens: integer(MIN_TOKENS).describe(
      'The window, for prompt and output together. Sent as num_ctx with every request.',
    ),
    maxOutputTokens: integer(1).optional().describe('The most output that a request may ask for. Unset: tokens.'),
    defaultOutputTokens: integer(1)
      .optional()
      .describe(
        'The output limit of a request that gives none. Unset: maxOutputTokens, or under Conservative what the prompt leaves.',
      ),
    admission: z
      .enum(['Exact', 'Conservative'])
      .default('Exact')
      .describe("Exact: the runtime's tokenizer refuses an overflow. Conservative: each byte counts as a token."),
    templateReserve: integer(0)
      .default(1024)
      .describe("Under Conservative, tokens set aside for the model's template and its own system prompt."),
    overflowErrors: z
      .enum(OVERFLOW_ERRORS)
      .default('Http413')
      .describe(
        "Http413: an overflow is a 413. Native: it has the status and shape that each API's own provider uses.",
      ),
    truncateEmbeddings: z
      .boolean()
      .default(false)
      .describe('If true, an embedding input that is too long is cut, and the reply says which.'),
  }),
  {
    cel: '!has(self.maxOutputTokens) || self.maxOutputTokens <= self.tokens',
    holds: ({ maxOutputTokens = 0, tokens }) => maxOutputTokens <= tokens,
    message: 'must be at most context.tokens, as output shares the window with the prompt: lower it, or raise tokens',
    field: 'maxOutputTokens',
  },
  {
    cel: '!has(self.defaultOutputTokens) || self.defaultOutputTokens <= (has(self.maxOutputTokens) ? self.maxOutputTokens : self.tokens)',
    holds: ({ defaultOutputTokens = 0, maxOutputTokens, tokens }) => defaultOutputTokens <= (maxOutputTokens ?? tokens),
    message: 'must be at most context.maxOutputTokens and context.tokens: lower it, or raise them',
    field: 'defaultOutputTokens',
  },
  {
    cel: "self.admission != 'Conservative' || self.templateReserve < self.tokens",
    holds: ({ admission, templateReserve, tokens }) => admission !== 'Conservative' || templateReserve < tokens,
    message: 'must be below context.tokens, or no prompt fits: set it (1024 by default) to what the template needs',
    field: 'templateReserve',
  },
);

export const consumers = z.object({
  namespaceSelector: labelSelector.prefault({}).describe('Selects namespaces by label. Empty: all of them.'),
});

export const modelSpec = withRules(
  z.object({
    model: modelName.describe('What clients ask for, and what backends call it unless an entry says otherwise.'),
    digest: digest.optional().describe("The digest of the model's manifest: 64 hex digits, with or without sha256:."),
    alsoAccept: digests.default([]).describe('Further digests, for rolling to a new one without downtime.'),
    delivery: deliverySpec
      .optional()
      .describe('Has each gate fetch the pinned digest, and repair it. Unset: nothing is fetched or changed.'),
    aliases: z.array(modelName).max(64).default([]).describe('Other names that clients may ask for.'),
    default: z.boolean().default(false).describe('Serves the requests that name no model, such as /health.'),
    backends: z
      .array(backendRef)
      .min(1)
      .max(32)
      .describe('The backends that serve this model. For a canary, list one again under another model name.'),
    spillover: z
      .enum(['WhenDown', 'WhenBusy'])
      .default('WhenDown')
      .describe('When a later priority is used: only when the earlier ones are down, or also when they are full.'),
    context: context.describe('The context window, and how a prompt is held to it.'),
    defaults: samplingSchema.optional().describe('Sampling options, used where the request has none.'),
    keepAlive: keepAlive
      .optional()
      .describe("How long the model stays loaded: a duration, or seconds; -1 is for ever. Replaces the request's."),
    allowUnload: z.boolean().default(false).describe('If true, a client may unload the model.'),
    timeout: duration.default('20m').describe('The limit on a whole request, the queue and every attempt included.'),
    queue: z
      .object({
        size: integer(0).default(64).describe('How many requests may wait, per sidecar.'),
        timeout: duration.default('5m').describe('How long one may wait.'),
      })
      .prefault({})
      .describe('Where requests wait while the backends are full. Past either limit they get a 429.'),
    consumers: consumers
      .prefault({})
      .describe("Other namespaces that get this model, if its own is in the operator's sharedNamespaces."),
  }),
  {
    cel: 'self.backends.all(a, self.backends.exists_one(b, a.name == b.name && (has(a.model) ? a.model : self.model) == (has(b.model) ? b.model : self.model)))',
    holds: ({ model, backends }) =>
      new Set(backends.map((b) => `${b.name} ${b.model ?? model}`)).size === backends.length,
    message: 'must name each backend once, or each time with another model',
    field: 'backends',
  },
  {
    cel: 'has(self.digest) || self.backends.all(b, has(b.digest) || b.unverified)',
    holds: ({ digest, backends }) =>
      digest !== undefined || backends.every((b) => b.digest !== undefined || b.unverified),
    message:
      "is required: write the digest that 'modelpin pin MODEL --url URL' prints, here or on each backend; " +
      'a backend that cannot report one needs unverified: true',
    field: 'digest',
  },
).describe('The model, its digest and window, and where it runs.');

export type ModelSpec = z.output<typeof modelSpec>;
export type BackendRef = ModelSpec['backends'][number];
