import { samplingOf } from '../../core/table/sampling.ts';
import type { Model, Target } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { LLAMA_SERVER, needsWideBatch, runtimeMatches } from '../../core/upstream/pin.ts';
import { ProxyError } from '../errors.ts';
import {
  type Chat,
  type Completion,
  type Inference,
  isCount,
  isLoad,
  isRerank,
  isUnload,
  keepAliveMs,
  mediaOf,
} from '../inference.ts';
import { safeSampling } from '../protocols/ollama/sampling.ts';
import { safeFormat } from '../protocols/ollama/schema/guard.ts';
import type { Capacity, Plan } from '../protocols/protocol.ts';
import type { Route } from '../routing/route-table.ts';
import { checkContent } from './capacity.ts';
import type { Answer } from './lease.ts';
import { fewestTokens, promptBytes } from './prompt-size.ts';
import { refusal } from './refusal.ts';

/** An embedding input passes through no template, and gains only the tokenizer's marks at either end. */
const EMBEDDING_RESERVE = 8;
/** With a shorter `keep_alive`, a client could have the model unloaded from under everyone else who uses it. */
const MIN_KEEP_ALIVE_MS = 60_000;

/** Decides whether a server may have the request, and on what terms. Throws an UpstreamError if not. */
export function admit(
  request: Inference,
  route: Pick<Route, 'model' | 'window'>,
  capacity: Capacity,
  target?: Target,
): Plan {
  const { model } = route;
  checkUnload(request, model);
  const sampling = request.kind === 'embedding' ? {} : { ...model.defaults, ...samplingOf(request.sampling) };
  checkContent(request, sampling, capacity);
  const { tokens, templateReserve } = model.context;
  const isPlain = request.kind === 'embedding' && !isRerank(request);
  const reserve = isPlain ? Math.min(templateReserve, EMBEDDING_RESERVE) : templateReserve;
  const admission = capacity.refusesOverflow ? model.context.admission : 'Conservative';
  const window = Math.min(tokens, capacity.trainedTokens ?? tokens, route.window ?? tokens);
  const bytes = promptBytes(request);
  const room = window - reserve - bytes;
  const outputTokens =
    request.kind === 'embedding' ? 0 : outputLimit(request, model, admission === 'Conservative' ? room : window);
  const truncateEmbeddings = isPlain && Boolean(model.context.truncateEmbeddings);

  if (
    admission === 'Conservative' &&
    outputTokens > room &&
    !isLoad(request) &&
    !isCount(request) &&
    !truncateEmbeddings
  ) {
    const input =
      request.kind === 'embedding'
        ? request.inputs.findIndex((text) => Buffer.byteLength(text + (request.query ?? '')) === bytes)
        : undefined;
    throw new UpstreamError(
      'over-budget',
      `${input === undefined ? '' : `input ${input}: `}${bytes} prompt bytes + ${outputTokens} output tokens + ${reserve} templateReserve ` +
        `exceed the window of ${window} tokens (Conservative admission counts each byte as a token)`,
      { overflow: { window, input } },
    );
  }
  const wideBatch = request.kind === 'embedding' && needsWideBatch(window, capacity);
  return {
    admission,
    contextTokens: tokens,
    window,
    bytes,
    outputTokens,
    sampling: capacity.runtime ? safeSampling(sampling, tokens, isConstrained(request, capacity)) : sampling,
    format: request.kind === 'embedding' ? undefined : safeFormat(request.format, capacity.runtime, outputTokens),
    runtime: capacity.runtime,
    think: request.kind === 'embedding' ? undefined : thinkingFor(request, capacity),
    runnerOptions: wideBatch ? { num_batch: window, ...target?.runnerOptions } : target?.runnerOptions,
    keepAlive: keepAliveFor(request, model),
    safeBytes: window - reserve,
    truncateEmbeddings,
    tight: room <= 0 || mediaOf(request).length > 0,
  };
}

/** Refuses what no backend need be asked about, so that the client hears at once, even when all are busy. */
export function admitUnasked(
  request: Inference,
  model: Model,
  inFull = model.context.admission === 'Conservative',
): void {
  try {
    if (inFull) admit(request, { model }, { refusesOverflow: true });
    else {
      checkUnload(request, model);
      checkCouldFit(request, model);
    }
  } catch (error) {
    throw error instanceof UpstreamError ? new ProxyError(refusal([error.kind]).code, error.message) : error;
  }
}

/** Ollama takes seconds to refuse thousands of messages or megabytes of text, so what no tokenizer could fit stays here. */
function checkCouldFit(request: Inference, { context: { tokens } }: Model): void {
  // An embedding's error names the input, and its pin may have that cut.
  if (request.kind === 'embedding' || isCount(request) || promptBytes(request) <= tokens) return;
  const fewest = Math.max(fewestTokens(request), request.kind === 'chat' ? request.messages.length : 0);
  if (fewest <= tokens) return;
  throw new UpstreamError(
    'overflow',
    `the prompt of at least ${fewest} tokens is too long for the window of ${tokens} tokens`,
  );
}

function checkUnload(request: Inference, { allowUnload, resource }: Model): void {
  if (allowUnload || !isUnload(request)) return;
  throw new ProxyError(
    'forbidden',
    `keep_alive: a client may not unload a model that others share, unless PinnedModel ${resource} has allowUnload: true`,
  );
}

function keepAliveFor(request: Inference, { keepAlive, allowUnload }: Model): Plan['keepAlive'] {
  if (isUnload(request)) return 0;
  return (
    keepAlive ?? (allowUnload || keepAliveMs(request.keepAlive) >= MIN_KEEP_ALIVE_MS ? request.keepAlive : undefined)
  );
}

function thinkingFor({ think, thinkIfAble }: Completion | Chat, capacity: Capacity): Plan['think'] {
  if (think && thinkIfAble && capacity.capabilities?.includes('thinking') === false) return undefined;
  if (typeof think !== 'string') return think;
  if (thinkIfAble && isRuntime(capacity, '<0.17.7') && !/^gpt-?oss$/.test(capacity.architecture ?? '')) return true;
  return think === 'max' && !isRuntime(capacity, '>=0.22.0') ? 'high' : think;
}

function isConstrained(request: Inference, { runtime }: Capacity): boolean {
  if (request.kind !== 'chat') return request.kind === 'completion' && Boolean(request.format);
  // llama-server holds every call of a tool to a grammar.
  return Boolean(request.format || request.mustCall || (runtime === LLAMA_SERVER && request.tools?.length));
}

function isRuntime({ runtime }: Pick<Capacity, 'runtime'>, range: string): boolean {
  return runtime !== undefined && runtimeMatches(runtime, range);
}

/** A runtime takes a prompt that fills its window to the last token, and answers with one token or none. */
export function checkRoom(request: Inference, { plan: { window }, ending: { promptTokens = 0 } }: Answer): void {
  if (request.kind === 'embedding' || isCount(request) || promptTokens < window) return;
  throw new UpstreamError(
    'overflow',
    `the prompt of ${promptTokens} tokens leaves no room for output in the window of ${window} tokens`,
    { overflow: { window, promptTokens } },
  );
}

/** `room` stands in where no number was chosen: a limit of the whole window could never pass a byte count. */
function outputLimit({ outputTokens, outputCeiling }: Completion | Chat, { context }: Model, room: number): number {
  const { tokens, maxOutputTokens, defaultOutputTokens } = context;
  if (typeof outputTokens === 'number') return Math.min(outputTokens, maxOutputTokens);
  const whatIsLeft = Math.max(1, Math.min(room, maxOutputTokens));
  if (outputCeiling) return Math.min(outputCeiling, whatIsLeft);
  if (outputTokens === 'most') return maxOutputTokens < tokens ? maxOutputTokens : whatIsLeft;
  return defaultOutputTokens ?? whatIsLeft;
}
