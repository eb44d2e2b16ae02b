import * as z from 'zod';
import { MAX_PRESET_OPTIONS, PRESET_KEY, PRESET_VALUE, RESERVED_KEY } from '../../core/llama/preset-options.ts';
import { quotedString, withRules } from './rule.ts';

const value = quotedString("text in quotes, such as 'on' or '99'", 512).regex(
  PRESET_VALUE,
  'must be one line of ASCII, with no # or ; and no space at either end',
);

/** The API server cannot estimate the cost of a pattern over a map's keys, so those are checked when it is compiled. */
export const presetOptions = withRules(z.record(z.string(), value), {
  cel: `size(self) <= ${MAX_PRESET_OPTIONS}`,
  holds: (options) => Object.keys(options).length <= MAX_PRESET_OPTIONS,
  message: `must have at most ${MAX_PRESET_OPTIONS} entries`,
});

/** Why a key cannot be used, to follow the key itself. */
export function presetKeyProblem(key: string): string | undefined {
  if (RESERVED_KEY.test(key)) return 'cannot be set: files, addresses and the window come from the pin';
  return PRESET_KEY.test(key)
    ? undefined
    : "must be one of llama-server's long flags with no dashes in front, such as n-gpu-layers";
}
