import * as z from 'zod';
import { samplingOf, samplingShape } from '../../../core/table/sampling.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import { quoted } from '../../../core/util/text.ts';
import { roleAmong, stopTexts } from '../../dialects/common/fields.ts';
import { guarded } from '../../dialects/common/guarded.ts';
import { decode, listOf, modelName } from '../../dialects/schema.ts';
import { invalid, ProxyError } from '../../errors.ts';
import type { Chat } from '../../inference.ts';

const DEFAULT_OUTPUT_TOKENS = 256;

export interface Item {
  id: string | number;
  /** Undefined for the default model. */
  model: string | undefined;
  request: Chat & { outputTokens: number };
}

export interface Batch {
  items: Item[];
  /** The model of the items that name none. */
  model: string | undefined;
  dryRun: boolean;
}

// Strict, as any other key of a message could be part of its prompt.
const message = z.strictObject(
  { role: roleAmong('system', 'user', 'assistant'), content: z.string() },
  { error: ({ code }) => (code === 'unrecognized_keys' ? 'may have only role and content' : undefined) },
);

const item = guarded({
  ...samplingShape,
  stop: stopTexts,
  id: z.union([z.string().min(1).max(256), z.int()], 'must be a string of 1 to 256 characters, or an integer'),
  model: modelName.nullish(),
  messages: listOf(message).refine(({ length }) => length > 0, 'must hold at least one message'),
  max_tokens: z.int().min(1).nullish(),
});

const body = guarded({
  model: modelName.nullish(),
  dry_run: z.boolean().nullish(),
  items: listOf(item).refine(({ length }) => length > 0, 'must hold at least one item'),
});

export function decodeBatch(json: JsonObject, maxItems: number): Batch {
  if (Array.isArray(json.items) && json.items.length > maxItems) {
    throw new ProxyError('body_too_large', `items: ${json.items.length} are over the limit of ${maxItems} in a batch`);
  }
  const batch = decode(body, json);
  const firstAt = new Map<string, number>();
  const items = batch.items.map(({ id, model, messages, max_tokens, ...rest }, index): Item => {
    const earlier = firstAt.get(String(id));
    if (earlier !== undefined)
      throw invalid(`items[${index}].id: ${quoted(String(id))} is also the id of items[${earlier}]`);
    firstAt.set(String(id), index);
    return {
      id,
      model: model ?? batch.model ?? undefined,
      request: {
        kind: 'chat',
        stream: false,
        sampling: samplingOf(rest),
        outputTokens: max_tokens ?? DEFAULT_OUTPUT_TOKENS,
        messages: messages.map(({ role, content }) => ({ role, text: content })),
      },
    };
  });
  return { items, model: batch.model ?? undefined, dryRun: batch.dry_run ?? false };
}
