import * as z from 'zod';
import type { Backend, Target } from '../../../core/table/table.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { parseObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';
import { type Ending, type Inference, isLoad } from '../../inference.ts';
import type { Call, CallResult, PinCheck, Protocol, Session } from '../protocol.ts';
import { checkUnverified, inexpressible, nothingToLoad } from '../unverified.ts';
import { EngineTransport } from './transport.ts';

const API = 'json-lines';
const ONLY_COMPLETIONS = 'the JsonLines protocol has plain completions only';

/** Without `tokens`, a cut answer could not be told from a whole one. */
const reply = z.object({
  text: z.string(),
  tokens: z.int().min(0),
  tps: z.number().positive().optional().catch(undefined),
});

export const jsonLines: Protocol = {
  cannotServe,
  open: (dial, address) => new JsonLinesSession(new EngineTransport(dial, address)),
};

/** What changes the prompt or the form of the answer must not be lost. How tokens are sampled is the engine's affair. */
function cannotServe(request: Inference): string | undefined {
  if (request.kind !== 'completion') return ONLY_COMPLETIONS;
  const { system, suffix, raw, format, think, images, context, sampling, logprobs } = request;
  return inexpressible('JsonLines', {
    system,
    suffix,
    raw,
    format,
    think,
    images: images?.length,
    context: context?.length,
    stop: sampling.stop?.length,
    logprobs: logprobs !== undefined,
  });
}

class JsonLinesSession implements Session {
  readonly transport: EngineTransport;

  constructor(transport: EngineTransport) {
    this.transport = transport;
  }

  async verify(target: Target, backend: Backend, since?: PinCheck): Promise<PinCheck> {
    if (since) return since;
    const check = checkUnverified(target, backend);
    await this.transport.reach();
    return { ...check, refusesOverflow: false };
  }

  async call({ request, plan, meter }: Call): Promise<CallResult> {
    if (request.kind !== 'completion') throw new UpstreamError('unsupported', ONLY_COMPLETIONS);
    if (isLoad(request)) return nothingToLoad(API);
    // Only the plan has the pin's defaults.
    const unfit = inexpressible('JsonLines', { 'defaults.stop': plan.sampling.stop?.length });
    if (unfit) throw new UpstreamError('unsupported', unfit);

    const options = { max_tokens: plan.outputTokens };
    const line = await this.transport.exchange(JSON.stringify({ prompt: request.prompt, ...options }), meter);
    const { text, ending } = readReply(line, plan.outputTokens);
    return { last: [{ text }], ending, api: API, options };
  }

  /**
   * The protocol has no question but a prompt, and connections would only fill a busy engine's backlog. None is
   * needed: when a process on this machine dies, its sockets close.
   */
  ping(): Promise<unknown> {
    return Promise.resolve();
  }
}

function readReply(line: string, maxTokens: number): { text: string; ending: Ending } {
  const json = parseObject(line);
  if (json?.error !== undefined && json.error !== null) {
    const words = typeof json.error === 'string' ? json.error : JSON.stringify(json.error);
    throw new UpstreamError('error', 'it answered with an error', { quote: clip(words, 500) });
  }
  const { data } = reply.safeParse(json);
  if (!data) throw new UpstreamError('incomplete', 'the answer is cut, or is not a JSON line with text and tokens');
  const { text, tokens, tps } = data;
  const timings = { output: tps && Math.round((tokens / tps) * 1e9) };
  return { text, ending: { finish: tokens >= maxTokens ? 'length' : 'stop', outputTokens: tokens, timings } };
}
