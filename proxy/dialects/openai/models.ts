import type { IncomingHttpHeaders } from 'node:http';
import type { Model } from 'openai/resources/models';

/** OpenAI's list has no window, so clients look for it under the names of other providers, each for its own. */
const WINDOW_FIELDS = ['max_model_len', 'context_length', 'context_window', 'max_input_tokens'];

export interface Description {
  capabilities: readonly string[] | undefined;
  /** The pin's, or the trained length where Ollama lowers it to that. */
  window: number;
}

export function modelEntry(id: string, { window, capabilities }: Description, headers: IncomingHttpHeaders): object {
  const model: Model = { id, object: 'model', created: 0, owned_by: 'modelpin' };
  return {
    ...model,
    ...Object.fromEntries(WINDOW_FIELDS.map((field) => [field, window])),
    // Anthropic's clients call this path too, and take `capabilities` for an object of their own.
    capabilities: headers['anthropic-version'] ? undefined : capabilities,
  };
}
