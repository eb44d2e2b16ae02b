import * as z from 'zod';
import { quoted } from '../../../core/util/text.ts';

/** Few templates know `developer`, OpenAI's newer name for `system`. Whether one prints another role is asked later. */
export const anyRole = z
  .string()
  .max(64)
  .overwrite((role) => role.toLowerCase().replace(/^developer$/, 'system'));

export function roleAmong(...roles: string[]): z.ZodType<string> {
  return anyRole.refine((role) => roles.includes(role), {
    error: ({ input }) => `${quoted(String(input))} is not supported here, only ${roles.join(', ')}`,
  });
}
