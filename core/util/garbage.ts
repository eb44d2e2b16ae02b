/** An ordinary collection keeps the pages that it frees, and large strings cannot use those. */
const THOROUGH = { type: 'major', execution: 'sync', flavor: 'last-resort' };
const COLLECT_EVERY_BYTES = 1024 * 1024;

type Collector = (options: { type: string }) => void;

let collector: Collector | undefined;

/** A full garbage collection, now. */
export function collectGarbage(): void {
  collect(THOROUGH);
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
