import type { Sampling } from '../core/table/sampling.ts';
import { parseDuration } from '../core/util/duration.ts';
import type { JsonObject } from '../core/util/json.ts';

// The one form of a request and its answer. Dialects translate clients to and from it, and protocols do the same
// for backends, so neither knows the other, and nothing reaches a backend that is not named here.

export interface ToolCall {
  id?: string | undefined;
  name: string;
  arguments: JsonObject;
}

export interface Tool {
  name: string;
  description?: string | undefined;
  /** A JSON schema. */
  parameters?: JsonObject | undefined;
}

export interface Message {
  role: string;
  text: string;
  thinking?: string | undefined;
  /** Base64. As in Ollama's API, sound is among them, and is told by its first bytes. */
  images?: string[] | undefined;
  toolCalls?: ToolCall[] | undefined;
  /** On a tool's result: which call it answers. */
  toolName?: string | undefined;
  toolCallId?: string | undefined;
}

interface Request {
  /** A Go duration, or seconds. */
  keepAlive?: string | number | undefined;
  /** The client's `num_ctx`. The pin's window replaces it, and an overflow says so. */
  askedWindow?: number | undefined;
}

interface Generation extends Request {
  stream: boolean;
  sampling: Sampling;
  /** `most` asks for as many as the pin allows; undefined takes its default. */
  outputTokens?: number | 'most' | undefined;
  /** In place of `outputTokens`: as many as fit, up to this. */
  outputCeiling?: number | undefined;
  /** Any JSON, or JSON that fits a schema. */
  format?: 'json' | JsonObject | undefined;
  think?: boolean | string | undefined;
  /** A model that cannot think as asked answers all the same. */
  thinkIfAble?: boolean | undefined;
  /** Asks for each token's log probability, and this many alternatives. */
  logprobs?: number | undefined;
}

export interface Completion extends Generation {
  kind: 'completion';
  prompt: string;
  suffix?: string | undefined;
  system?: string | undefined;
  /** The prompt goes to the model as it is, with no template. */
  raw?: boolean | undefined;
  images?: string[] | undefined;
  /** The token ids that an earlier answer returned. */
  context?: number[] | undefined;
}

export interface Chat extends Generation {
  kind: 'chat';
  messages: Message[];
  tools?: Tool[] | undefined;
  /** The answer has to be a call of one of `tools`. */
  mustCall?: boolean | undefined;
  /** The types of the tools that the client declared and had switched off, for provenance. */
  omittedTools?: string[] | undefined;
  /** Only the prompt's tokens are counted, however many they are. */
  countOnly?: boolean | undefined;
}

export interface Embedding extends Request {
  kind: 'embedding';
  inputs: string[];
  /** Asks a reranker to score each input against this. An input's vector is then that one score. */
  query?: string | undefined;
  dimensions?: number | undefined;
  /** One input, with its vector as the model gives it rather than scaled to length 1. */
  unscaled?: boolean | undefined;
  /** Has the server cut an input at its last token that fits, if it can. Never a client's choice. */
  truncate?: boolean | undefined;
}

export type Inference = Completion | Chat | Embedding;

export interface TokenLogprob {
  token: string;
  logprob: number;
  bytes?: number[] | undefined;
}

export interface Logprob extends TokenLogprob {
  top_logprobs?: TokenLogprob[] | undefined;
}

/** A piece of an answer. */
export interface Output {
  text: string;
  thinking?: string | undefined;
  toolCalls?: ToolCall[] | undefined;
  logprobs?: Logprob[] | undefined;
}

/** In nanoseconds, by the backend's clock. */
export interface Timings {
  total?: number | undefined;
  load?: number | undefined;
  prompt?: number | undefined;
  output?: number | undefined;
}

/** How an answer ended. Only a whole answer has one. */
export interface Ending {
  /** `length`: cut by the output limit or the window. `load` and `unload`: there was no prompt, and that was done. */
  finish: 'stop' | 'length' | 'load' | 'unload';
  promptTokens?: number | undefined;
  outputTokens?: number | undefined;
  timings: Timings;
  context?: number[] | undefined;
  embeddings?: number[][] | undefined;
  /** The embedding inputs that were cut, counted from 0. */
  truncated?: number[] | undefined;
}

/** The images and sounds of a request. */
export function mediaOf(request: Inference): string[] {
  if (request.kind === 'chat') {
    // Every request asks several times, and `flatMap` is slow even when it finds nothing.
    const { messages } = request;
    return messages.some(({ images }) => images) ? messages.flatMap(({ images }) => images ?? []) : [];
  }
  return (request.kind === 'completion' && request.images) || [];
}

/** The formats that Ollama and llama-server take for sound. Undefined for an image. */
export function audioFormat(base64: string): 'wav' | 'mp3' | undefined {
  const start = Buffer.from(base64.slice(0, 16), 'base64').toString('latin1');
  if (/^RIFF.{4}WAVE/s.test(start)) return 'wav';
  return /^(ID3|\xff[\xe0-\xff])/.test(start) ? 'mp3' : undefined;
}

/** Every chat template is written for these. Whether one prints another role has to be found out. */
export function isUsualRole(role: string): boolean {
  return role === 'user' || role === 'assistant' || role === 'system' || role === 'tool';
}

export function hasToolHistory(request: Inference): boolean {
  return (
    request.kind === 'chat' && request.messages.some(({ role, toolCalls }) => role === 'tool' || toolCalls?.length)
  );
}

export function isCount(request: Inference): boolean {
  return request.kind === 'chat' && Boolean(request.countOnly);
}

export function isRerank(request: Inference): boolean {
  return request.kind === 'embedding' && request.query !== undefined;
}

/** With nothing to answer, a request only has the model loaded. */
export function isLoad(request: Inference): boolean {
  if (request.kind === 'completion') return request.prompt === '';
  return (request.kind === 'chat' ? request.messages : request.inputs).length === 0;
}

export function isUnload(request: Inference): boolean {
  return isLoad(request) && keepAliveMs(request.keepAlive) === 0;
}

/** Infinite for a negative `keep_alive`, which means for ever, and for none. */
export function keepAliveMs(keepAlive: string | number | undefined): number {
  const ms = typeof keepAlive === 'string' ? parseDuration(keepAlive) : (keepAlive ?? -1) * 1000;
  return ms < 0 ? Number.POSITIVE_INFINITY : ms;
}
