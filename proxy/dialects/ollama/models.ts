import * as z from 'zod';
import { contextLengthKey } from '../../../core/upstream/ollama-api.ts';
import { isObject, type JsonObject } from '../../../core/util/json.ts';
import { quoted } from '../../../core/util/text.ts';
import { Turns } from '../../../core/util/turns.ts';
import { ProxyError } from '../../errors.ts';
import type { Handler } from '../../listeners/http/api.ts';
import type { Exchange } from '../../listeners/http/exchange.ts';
import { inspect } from '../../pipeline/inspect.ts';
import type { Route } from '../../routing/route-table.ts';
import { decode, modelName } from '../schema.ts';
import { line, NDJSON } from './encode.ts';
import { goStruct } from './go-json.ts';

/** `ollama list` cuts an ID from every digest, and crashes on an empty one. */
export const NO_DIGEST = '0'.repeat(64);
/** Go's zero time, which `ollama list` prints as "Never". */
export const NEVER = '0001-01-01T00:00:00Z';

export const NO_DETAILS = {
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
export const namedBody = goStruct({
  model: z.string().optional(),
  name: z.string().optional(),
  verbose: z.boolean().optional(),
  stream: z.boolean().default(true),
})
  .transform(({ model, name, ...rest }) => ({ ...rest, model: model || name }))
  .pipe(z.object({ model: modelName, verbose: z.boolean().optional(), stream: z.boolean() }));

export const running: Handler = ({ reply }) => reply.send('text/plain; charset=utf-8', 'Ollama is running');

/** A verbose card holds the whole vocabulary, so those take turns, and each is held for only as long as it is read. */
export function show(): Handler {
  const turns = new Turns(1);
  return async (exchange) => {
    const { model, verbose } = decode(namedBody, await exchange.json());
    exchange.context.resolve(model);
    return verbose ? turns.run(() => sendCard(exchange, true)) : sendCard(exchange, false);
  };
}

async function sendCard({ context, reply }: Exchange, verbose: boolean): Promise<void> {
  const { memory, route } = context;
  const charge = (bytes: number) => memory.take(CARD_COPIES * bytes, 'answer');
  try {
    const card = await inspect(context, async ({ connection }) => {
      const described = await connection.session.describe?.(connection.check, { verbose, charge });
      await connection.confirm();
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
  resolveToPull(exchange, model);
  await inspect(exchange.context, () => {});
  if (stream) exchange.reply.send(NDJSON, line({ status: 'success' }));
  else exchange.reply.json({ status: 'success' });
};

export function resolveToPull({ context }: Exchange, model: string): Route {
  try {
    return context.resolve(model);
  } catch (error) {
    if (!(error instanceof ProxyError && error.code === 'model_not_pinned')) throw error;
    const message = `model ${quoted(model)} is not pinned, and is not pulled; ${context.describeNames()}`;
    throw new ProxyError('forbidden', message);
  }
}

/** Clients size their prompts by these figures, so each gives the pinned window and not the trained one. */
function withWindow(card: JsonObject, window: number): JsonObject {
  const info = isObject(card.model_info) ? card.model_info : { 'general.architecture': 'unknown' };
  const parameters = typeof card.parameters === 'string' ? card.parameters.split('\n') : [];
  const others = parameters.filter((entry) => !/^num_ctx\s/.test(entry));
  return {
    ...Object.fromEntries(CARD_FIELDS.map((field) => [field, card[field]])),
    ...(isObject(card.details) &&
      'context_length' in card.details && { details: { ...card.details, context_length: window } }),
    parameters: [...others, `${'num_ctx'.padEnd(30)} ${window}`].join('\n'),
    model_info: { ...info, [contextLengthKey(info)]: window },
  };
}
