import * as z from 'zod';
import { parseObject } from '../../../core/util/json.ts';

const tokens = z.int().positive().optional().catch(undefined);
/** vLLM tells its window in `max_model_len`, and llama-server in `meta.n_ctx`. */
const entry = z.object({ id: z.string(), max_model_len: tokens, meta: z.object({ n_ctx: tokens }).nullish() });
const list = z.object({ data: z.array(entry) });

/** The server's own window for a model, where its list tells. A server with one model answers to any name. */
export function windowOf(model: string, listed: string): number | undefined {
  const entries = list.safeParse(parseObject(listed)).data?.data ?? [];
  const found = entries.length === 1 ? entries[0] : entries.find(({ id }) => id === model);
  return found?.max_model_len ?? found?.meta?.n_ctx;
}
