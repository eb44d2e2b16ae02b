import * as z from 'zod';
import type { Backend, Target } from '../../../core/table/table.ts';
import { UpstreamError, unsupported } from '../../../core/upstream/error.ts';
import { parseObject } from '../../../core/util/json.ts';
import { clip } from '../../../core/util/text.ts';
import { type Ending, type Inference, isLoad } from '../../inference.ts';
import type { Call, CallResult, PinCheck, Protocol } from '../protocol.ts';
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
  open(dial, address) {
    const transport = new EngineTransport(dial, address);
    return {
      transport,
      verify: async (target, backend, since) => since ?? verify(transport, target, backend),
      call: (call) => complete(transport, call),
      // The protocol has no question but a prompt, and connections would only fill a busy engine's backlog. No ping is
      // needed: when a process on this machine dies, its sockets close.
      ping: () => Promise.resolve(),
    };
  },
};

/** Fields that change the prompt or the answer's form must not be lost. Sampling is left to the engine. */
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

async function verify(transport: EngineTransport, target: Target, backend: Backend): Promise<PinCheck> {
  const check = checkUnverified(target, backend);
  await transport.reach();
  return { ...check, refusesOverflow: false };
}

async function complete(transport: EngineTransport, { request, plan, meter }: Call): Promise<CallResult> {
  if (request.kind !== 'completion') throw unsupported(ONLY_COMPLETIONS);
  if (isLoad(request)) return nothingToLoad(API);
  // Only the plan has the pin's defaults.
  const unfit = inexpressible('JsonLines', { 'defaults.stop': plan.sampling.stop?.length });
  if (unfit) throw unsupported(unfit);

  const options = { max_tokens: plan.outputTokens };
  const line = await transport.exchange(JSON.stringify({ prompt: request.prompt, ...options }), meter);
  const { text, ending } = readReply(line, plan.outputTokens);
  return { last: [{ text }], ending, api: API, options };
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
