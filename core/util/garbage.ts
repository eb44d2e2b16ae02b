/** An ordinary collection keeps the pages that it frees, and large strings cannot use those. */
const THOROUGH = { type: 'major', execution: 'sync', flavor: 'last-resort' };
/** After the first probe, which the app's own start waits for. */
const SETTLE_MS = 1500;
const QUIET = { ms: 120_000, cpuShare: 0.02, grownBytes: 4 * 1024 * 1024 };
const COLLECT_EVERY_BYTES = 1024 * 1024;

type Collector = (options: { type: string }) => void;

let collector: Collector | undefined;

/** A full garbage collection, now. */
export function collectGarbage(): void {
  collect(THOROUGH);
}

/** Gives back the garbage that starting leaves, and later that of any load, once the process has been quiet for a while. */
export function collectWhenQuiet(): void {
  let [size, cpu] = [0, process.cpuUsage()];
  function shrink(): void {
    collectGarbage();
    size = process.memoryUsage.rss();
  }
  setTimeout(shrink, SETTLE_MS).unref();
  setInterval(() => {
    const { user, system } = process.cpuUsage(cpu);
    const isQuiet = (user + system) / 1000 < QUIET.cpuShare * QUIET.ms;
    if (isQuiet && process.memoryUsage.rss() > size + QUIET.grownBytes) shrink();
    cpu = process.cpuUsage();
  }, QUIET.ms).unref();
}

/**
 * Gives a function to call with the size of each piece of a fast stream. A piece's bytes are outside V8's heap, so V8
 * would let 100 MiB of spent ones pile up. Collecting the young generation is quick, and lets their memory be reused.
 */
export function collectAsBytesPass(): (bytes: number) => void {
  let passed = 0;
  return (bytes) => {
    passed += bytes;
    if (passed < COLLECT_EVERY_BYTES) return;
    passed = 0;
    collect({ type: 'minor' });
  };
}

/** V8's collector is exposed on first use, so that starting does not wait for it. */
const collect: Collector = (options) => {
  if (!collector) {
    process.getBuiltinModule('node:v8').setFlagsFromString('--expose-gc');
    collector = process.getBuiltinModule('node:vm').runInNewContext('gc') as Collector;
  }
  collector(options);
};
