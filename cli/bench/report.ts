import { align } from '../columns.ts';
import { printable } from '../printable.ts';
import type { Measurement } from './measure.ts';

export type Row = ReturnType<typeof summarise>;

/** One backend's figures: medians over the answered runs, or null if there were none. `error` is the last failure. */
export function summarise(backend: string, runs: number, samples: readonly Measurement[], error: string | null) {
  const of = (field: keyof Measurement) => median(samples.flatMap((sample) => sample[field] ?? []));
  return {
    backend,
    runs,
    answered: samples.length,
    latencyMs: of('latencyMs'),
    firstTokenMs: of('firstTokenMs'),
    tokensPerSecond: of('tokensPerSecond'),
    error,
  };
}

export function formatRows(rows: readonly Row[]): string {
  const ms = (value: number | null) => (value === null ? '-' : `${value} ms`);
  const table = [
    ['BACKEND', 'ANSWERED', 'LATENCY', 'FIRST TOKEN', 'TOKENS/S'],
    ...rows.map((row) => [
      printable(row.backend),
      `${row.answered}/${row.runs}`,
      ms(row.latencyMs),
      ms(row.firstTokenMs),
      String(row.tokensPerSecond ?? '-'),
    ]),
  ];
  const errors = rows.flatMap(({ error }) => (error ? printable(error) : []));
  return [...align(table, 3), ...(errors.length > 0 ? ['', ...errors] : [])].join('\n');
}

function median(values: number[]): number | null {
  const sorted = values.toSorted((a, b) => a - b);
  const [low, high] = [sorted[Math.ceil(sorted.length / 2) - 1], sorted[Math.floor(sorted.length / 2)]];
  return low === undefined || high === undefined ? null : Math.round((low + high) * 5) / 10;
}
