export const RUNNER_TIMES = {
  /** How often calls are looked at. */
  lookMs: 1000,
  /** How long a model may be silent before its runner is asked, and again between questions. */
  quietMs: 3000,
  /** A runner that misses two questions of this length is frozen. Ollama too gives a runner 10 s. */
  answerMs: 5000,
  /** How long a free slot may take to be given out. */
  slotMs: 1000,
  /** A runner that is still there this long after its unload is stuck. */
  replaceMs: 30_000,
  /** A lost slot that other clients wait for is looked at on multiples of this, by the clock. */
  roundMs: 5 * 60_000,
};

export type RunnerTimes = typeof RUNNER_TIMES;
