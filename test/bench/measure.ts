import { readFileSync } from 'node:fs';

const SAMPLE_MS = 20;

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.ceil(sorted.length / 2) - 1] + sorted[Math.floor(sorted.length / 2)]) / 2;
}

export const mean = (values) => values.reduce((total, value) => total + value, 0) / values.length;

/** A field of /proc/PID/status, such as RssAnon, in MiB. */
export function memoryMib(pid, field) {
  return Number(readFileSync(`/proc/${pid}/status`, 'utf8').match(`${field}:\\s+(\\d+)`)[1]) / 1024;
}

/** Samples a process's RssAnon. What this returns ends that, and gives the highest, in MiB. */
export function watchPeakMib(pid) {
  let peak = 0;
  const sampler = setInterval(() => {
    peak = Math.max(peak, memoryMib(pid, 'RssAnon'));
  }, SAMPLE_MS);
  return () => {
    clearInterval(sampler);
    return peak;
  };
}

/** `children` adds those that have ended. */
export function cpuSeconds(pid, children = false) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  return fields.slice(11, children ? 15 : 13).reduce((total, ticks) => total + Number(ticks), 0) / 100;
}

/** Starts a watch on the share of the cores' time that a hypervisor gives to others, which spoils every figure. */
export function watchSteal() {
  const ticks = () => readFileSync('/proc/stat', 'utf8').split(/\s+/, 9).slice(1).map(Number);
  const before = ticks();
  return () => {
    const spent = ticks().map((count, at) => count - before[at]);
    return spent.at(-1) / spent.reduce((total, count) => total + count);
  };
}

/** The first two cores that this process may use: one for the proxy, and one for the load and the backend. */
export function cores() {
  const [, list] = readFileSync('/proc/self/status', 'utf8').match(/Cpus_allowed_list:\s+(\S+)/);
  const [proxy, load] = list.split(',').flatMap((range) => {
    const [first, last = first] = range.split('-').map(Number);
    return first === last ? [first] : [first, first + 1];
  });
  if (load === undefined) throw new Error('the benchmarks need two cores');
  return { proxy, load };
}

/** Takes each subject in turn within a round, so that a slow minute of the machine's falls on all of them. */
export async function inRounds(rounds, subjects, sample) {
  const samples = subjects.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, subject] of subjects.entries()) samples[index].push(await sample(subject, round));
  }
  const medians = (rows) =>
    Object.fromEntries(Object.keys(rows[0]).map((key) => [key, median(rows.map((row) => row[key]))]));
  return Object.fromEntries(subjects.map(({ name }, index) => [name, medians(samples[index])]));
}

export async function timed(work) {
  const began = performance.now();
  await work();
  return { ms: performance.now() - began };
}
