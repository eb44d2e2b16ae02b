import type { Sampling } from '../../../core/table/sampling.ts';
import { unsupported } from '../../../core/upstream/error.ts';

/** Scores are divided by the temperature and the penalty as 32-bit floats, and must stay finite. */
const MIN_DIVISOR = 1e-20;

/** The same sampling, in values that Ollama's runners survive. `constrained` means under a grammar. */
export function safeSampling(sampling: Sampling, window: number, constrained: boolean): Sampling {
  const {
    repeat_last_n: lookback = 0,
    repeat_penalty: penalty = 1,
    typical_p: typical = 1,
    temperature = 0,
  } = sampling;
  // With a penalty near 0 or a negative `typical_p`, a runner can pick a token that the grammar forbids.
  const fault = (penalty < MIN_DIVISOR && 'repeat_penalty') || (typical < 0 && 'typical_p');
  if (constrained && fault) {
    throw unsupported(
      `${fault}: must be above 0 with a format or a call of a tool, or the server could crash. 1 turns it off`,
    );
  }
  // A runner sets aside memory for the whole lookback, and reads it as 32 bits.
  if (Math.abs(lookback) > window) sampling = { ...sampling, repeat_last_n: lookback > 0 ? window : -1 };
  return temperature > 0 && temperature < MIN_DIVISOR ? { ...sampling, temperature: 0 } : sampling;
}
