/**
 * How Node is started for the sidecar. Left alone, V8 sizes its heap for a desktop, and uses three times the memory
 * under load for no gain in speed. The benchmarks and the fault tests start it the same way.
 */
export function sidecarNodeFlags(memoryLimitMib = 512): string[] {
  return [
    '--max-semi-space-size=4',
    // A young generation this small is collected in a millisecond, which is not worth a task or other threads.
    '--no-parallel-scavenge',
    '--no-minor-gc-task',
    // V8 would shrink the heap after 8 s of quiet and drop its compiled code, so each burst began at a third of the speed.
    '--no-memory-reducer',
    // A smaller heap also grows in smaller steps.
    `--max-old-space-size=${Math.floor(memoryLimitMib * 0.75)}`,
  ];
}

export const SIDECAR_ENVIRONMENT = {
  // glibc otherwise keeps a pool of freed memory for each of Node's threads.
  MALLOC_ARENA_MAX: '1',
  // It would also keep the freed blocks of large bodies and stalled streams, where V8 cannot reuse them.
  MALLOC_MMAP_THRESHOLD_: String(2 ** 15),
  // A set mmap threshold freezes this one at 128 KiB, and the heap would shrink and grow every few requests.
  MALLOC_TRIM_THRESHOLD_: String(2 ** 21),
  // DNS lookups get half of these threads, and one that hangs keeps its own. An idle thread takes about 8 KiB.
  UV_THREADPOOL_SIZE: '32',
};
