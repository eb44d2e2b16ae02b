import * as z from 'zod';
import { withTag } from '../../../core/table/model-name.ts';
import { contextLengthKey, type Listing } from '../../../core/upstream/ollama-api.ts';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { quoted } from '../../../core/util/text.ts';
import { loadedModels, lowestRuntime, shownDigest } from '../../../sidecar/routing/inventory.ts';
import { ProxyError } from '../../errors.ts';
import type { Handler } from '../../listeners/http/api.ts';
import type { Exchange } from '../../listeners/http/exchange.ts';
import { inspect } from '../../pipeline/inspect.ts';
import { answerTooLarge } from '../../pipeline/memory.ts';
import type { Route } from '../../routing/route-table.ts';
import { decode, modelName } from '../schema.ts';
import { line, NDJSON } from './encode.ts';
import { goStruct } from './go-json.ts';

/** `ollama list` cuts an ID from every digest, and crashes on an empty one. */
const NO_DIGEST = '0'.repeat(64);
/** Go's zero time, which `ollama list` prints as "Never". */
const NEVER = '0001-01-01T00:00:00Z';
const NO_DETAILS = {
  parent_model: '',
  format: '',
  family: '',
  families: [],
  parameter_size: '',
  quantization_level: '',
};

/** As bytes, parsed, and written out again. */
const CARD_COPIES = 3;

const CARD_FIELDS = [
  'license',
  'modelfile',
  'template',
  'system',
  'renderer',
  'parser',
  'details',
  'messages',
  'projector_info',
  'tensors',
  'capabilities',
  'modified_at',
  'requires',
];

/** `name` is the older spelling of `model`, and the CLI sends the one it does not use as "". */
const namedBody = goStruct({
  model: z.string().optional(),
  name: z.string().optional(),
  verbose: z.boolean().optional(),
  stream: z.boolean().default(true),
})
  .transform(({ model, name, ...rest }) => ({ ...rest, model: model || name }))
  .pipe(z.object({ model: modelName, verbose: z.boolean().optional(), stream: z.boolean() }));

export const tags: Handler = async ({ state: { table, modelList }, reply }) => {
  const describe = await modelList.describe(table);
  const models = table.routes.flatMap((route) => {
    const { listing, capabilities, window } = describe(route);
    return entries(route, listing, {
      digest: shownDigest(route) ?? NO_DIGEST,
      modified_at: listing?.modified_at ?? NEVER,
      details: { ...(listing?.details ?? NO_DETAILS), context_length: window },
      capabilities,
    });
  });
  reply.json({ models });
};

export const ps: Handler = async ({ state: { table }, reply }) => {
  const models = (await loadedModels(table)).flatMap(([route, running]) => {
    const { digest, details = NO_DETAILS, expires_at, size_vram, context_length } = running;
    return entries(route, running, { digest, details, expires_at, size_vram, context_length });
  });
  reply.json({ models });
};

export const version: Handler = async ({ state: { table }, reply }) => {
  reply.json({ version: (await lowestRuntime(table)) ?? '0.0.0' });
};

/** A verbose card holds the whole vocabulary, so those take turns, and each is held for only as long as it is read. */
export function show(): Handler {
  let turn: Promise<unknown> = Promise.resolve();
  return async (exchange) => {
    const { model, verbose } = decode(namedBody, await exchange.json());
    exchange.context.resolve(model);
    if (!verbose) return sendCard(exchange, false);
    const sent = turn.then(() => sendCard(exchange, true));
    turn = sent.catch(() => {});
    return sent;
  };
}

async function sendCard({ context, reply }: Exchange, verbose: boolean): Promise<void> {
  const { memory, route } = context;
  const charge = (bytes: number) => memory.take(CARD_COPIES * bytes, answerTooLarge);
  try {
    const card = await inspect(context, async ({ check }, attempt) => {
      const described = await attempt.session.describe?.(check, { verbose, charge });
      await attempt.confirm();
      return described;
    });
    const { tokens } = route.model.context;
    const fields = card?.reply ?? { details: NO_DETAILS, capabilities: ['completion'] };
    reply.json(withWindow(fields, Math.min(tokens, card?.trainedTokens ?? tokens)));
  } finally {
    memory.giveBack(memory.bytes);
  }
}

/** Apps pull at start-up to make sure of their model. That is answered by checking the pin. */
export const pull: Handler = async (exchange) => {
  const { model, stream } = decode(namedBody, await exchange.json());
  const { table } = exchange.state;
  try {
    exchange.context.resolve(model);
  } catch (error) {
    if (!(error instanceof ProxyError && error.code === 'model_not_pinned')) throw error;
    throw new ProxyError(
      'forbidden',
      `model ${quoted(model)} is not pinned, and is not pulled; ${table.describeNames()}`,
    );
  }
  await inspect(exchange.context, () => {});
  if (stream) exchange.reply.send(NDJSON, line({ status: 'success' }));
  else exchange.reply.json({ status: 'success' });
};

function entries(route: Route, listing: Listing | undefined, extra: object): object[] {
  return route.model.names.map(withTag).map((name) => ({
    name,
    model: name,
    size: listing?.size ?? 0,
    ...extra,
  }));
}

/** Clients size their prompts by these figures, so each gives the pinned window and not the trained one. */
function withWindow(card: JsonObject, window: number): JsonObject {
  const info = isObject(card.model_info) ? card.model_info : { 'general.architecture': 'unknown' };
  const parameters = typeof card.parameters === 'string' ? card.parameters.split('\n') : [];
  return {
    ...Object.fromEntries(CARD_FIELDS.map((field) => [field, card[field]])),
    ...(isObject(card.details) &&
      'context_length' in card.details && { details: { ...card.details, context_length: window } }),
    parameters: [...parameters.filter((entry) => !/^num_ctx\s/.test(entry)), `${'num_ctx'.padEnd(30)} ${window}`].join(
      '\n',
    ),
    model_info: { ...info, [contextLengthKey(info)]: window },
  };
}
