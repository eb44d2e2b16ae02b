// How much of a model is in GPU memory, by Ollama's list of runners.
import type { Listing, LoadedModel } from './ollama-api.ts';
import { rowsOf } from './pin.ts';

/** Rounded down, so that 100 means all of it. Undefined if the server does not tell. */
export function gpuPercentOf({ size, size_vram: inGpu }: LoadedModel): number | undefined {
  if (size === undefined || inGpu === undefined || size <= 0 || inGpu < 0) return undefined;
  return Math.min(100, Math.floor((100 * inGpu) / size));
}

/** The least that any of these runners has, since any may answer. Undefined if there is none, or one does not tell. */
export function leastGpuPercent(runners: readonly LoadedModel[]): number | undefined {
  const percents = runners.flatMap((runner) => gpuPercentOf(runner) ?? []);
  return percents.length > 0 && percents.length === runners.length ? Math.min(...percents) : undefined;
}

/** The runners that this model launched. They go by digest, as their names are those that were asked for back then. */
export function launchedBy(listing: Listing, loaded: readonly LoadedModel[]): LoadedModel[] {
  return loaded.filter((runner) => rowsOf(listing).some(({ digest }) => digest === runner.digest));
}

/** A model that never fitted is split a little differently at each load, which is not worth a warning. */
export function hasLeftGpu(peak: number, percent: number): boolean {
  return percent < peak && (peak === 100 || percent === 0);
}

/** Why a model with too little of itself in GPU memory is off its pin. */
export function shortfall(model: string, percent: number | undefined, minimum: number): string {
  const found =
    percent === undefined
      ? `the server does not tell how much of ${model} is in GPU memory`
      : `${percent}% of ${model} is in GPU memory`;
  return `${found}, and minGpuPercent is ${minimum}`;
}
