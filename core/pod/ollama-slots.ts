const MAX_SLOTS = 1024;

/** Ollama reads anything but a count as 1. */
export function slotsIn({ OLLAMA_NUM_PARALLEL: value = '' }: Record<string, string | undefined>): number {
  const count = value.replace(/["']/g, '').trim();
  return (/^\d+$/.test(count) && Math.min(Number(count), MAX_SLOTS)) || 1;
}
