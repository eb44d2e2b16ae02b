import * as z from 'zod';
import { samplingShape } from '../../../core/table/sampling.ts';
import { isObject } from '../../../core/util/json.ts';
import { isBlank, struct } from './fields.ts';

/** Keys that carry part of a prompt or shape the answer, in some API that a caller may have in mind. */
const WEIGHTY = new Set([
  ...['system', 'system_prompt', 'instructions', 'prompt', 'suffix', 'messages', 'input', 'images', 'documents'],
  ...['tools', 'functions', 'tool_calls', 'function_call', 'template', 'chat_template', 'raw'],
  ...['format', 'response_format', 'json_schema', 'grammar', 'logit_bias', 'reasoning_effort'],
  ...['guided_json', 'guided_regex', 'guided_choice', 'guided_grammar', 'structured_outputs'],
  ...['max_tokens', 'max_completion_tokens', 'max_output_tokens', 'num_predict', 'n_predict', 'stop_sequences'],
  ...Object.keys(samplingShape),
]);

/** A `struct` that ignores only harmless extras: to drop one of the others would answer another question. */
export function guarded<Shape extends z.ZodRawShape>(shape: Shape) {
  return z.preprocess((value, context) => {
    if (!isObject(value)) return value;
    const stray = Object.keys(value).find((key) => !Object.hasOwn(shape, key) && matters(key, value[key]));
    if (stray) {
      const message = 'is refused: it is not read here, and the answer would be made without it';
      context.issues.push({ code: 'custom', input: value, path: [stray], message });
    }
    return value;
  }, struct(shape));
}

function matters(key: string, value: unknown): boolean {
  // Ollama's `options` often hold only `num_ctx`, which the pin would replace anyway.
  if (key === 'options' && isObject(value)) return Object.keys(value).some((name) => weighs(name, value[name]));
  return weighs(key, value);
}

/** A temperature or a seed of 0 is a choice, where a penalty of 0 is none. */
function weighs(key: string, value: unknown): boolean {
  return WEIGHTY.has(key) && (value === 0 ? !key.endsWith('_penalty') : !isBlank(value));
}
