import type { IncomingHttpHeaders } from 'node:http';
import type { Model } from 'openai/resources/models';
import { withTag } from '../../../core/table/model-name.ts';
import type { Description } from '../../../sidecar/model-list.ts';
import type { Handler } from '../../listeners/http/api.ts';

/** OpenAI's list has no window, so clients look for it under the names of other providers, each for its own. */
const WINDOW_FIELDS = ['max_model_len', 'context_length', 'context_window', 'max_input_tokens'];

/** The names of `/api/tags`. They come from the table alone, so they are the same whichever backend is up. */
export const listModels: Handler = async ({ state: { table, modelList }, request, reply }) => {
  const describe = await modelList.describe(table);
  const data = table.routes.flatMap((route) =>
    route.model.names.map((name) => modelEntry(withTag(name), describe(route), request.headers)),
  );
  reply.json({ object: 'list', data });
};

/** The name is the rest of the path, as it may hold slashes. */
export const retrieveModel: Handler = async (exchange, params) => {
  const name = String(params['*']);
  const route = exchange.context.resolve(name);
  const { table, modelList } = exchange.state;
  const describe = await modelList.describe(table, [route]);
  exchange.reply.json(modelEntry(name, describe(route), exchange.request.headers));
};

export function modelEntry(id: string, { window, capabilities }: Description, headers: IncomingHttpHeaders): object {
  const model: Model = { id, object: 'model', created: 0, owned_by: 'modelpin' };
  return {
    ...model,
    ...Object.fromEntries(WINDOW_FIELDS.map((field) => [field, window])),
    // Anthropic's clients call this path too, and take `capabilities` for an object of their own.
    capabilities: headers['anthropic-version'] ? undefined : capabilities,
  };
}
