import * as z from 'zod';
import { UpstreamError } from '../../../core/upstream/error.ts';
import type { UpstreamResponse } from '../../../core/upstream/response.ts';
import { isObject, type JsonObject, parseObject } from '../../../core/util/json.ts';
import { LineSplitter } from '../../../core/util/lines.ts';
import { type Embedding, type Ending, isLoad, isUnload, type Output } from '../../inference.ts';
import type { Call, CallResult, Plan } from '../protocol.ts';
import { numbers, readSize } from '../reading.ts';

const toolCalls = z.array(
  z
    .object({
      id: z.string().optional(),
      function: z.object({ name: z.string(), arguments: z.custom<JsonObject>(isObject).nullish() }),
    })
    .transform(({ id, function: call }) => ({ id, name: call.name, arguments: call.arguments ?? {} })),
);

const tokenLogprob = z.object({ token: z.string(), logprob: z.number(), bytes: z.array(z.number()).optional() });
const logprobs = z.array(tokenLogprob.extend({ top_logprobs: z.array(tokenLogprob).optional() }));

const figure = z.number().optional();
const counts = z.object({
  total_duration: figure,
  load_duration: figure,
  prompt_eval_count: figure,
  prompt_eval_duration: figure,
  eval_count: figure,
  eval_duration: figure,
});
const lastFrame = counts.extend({
  done_reason: z.enum(['stop', 'length', 'load', 'unload']).optional(),
  context: numbers.optional(),
});
const embedReply = counts.extend({ embeddings: z.array(numbers).nullish(), embedding: numbers.nullish() });

/** A whole answer. `provenance` is in its last line if it came through modelpin. */
type Whole = Omit<CallResult, 'api' | 'options'> & { provenance: unknown };

/** Reads an answer line by line, and throws unless it is whole. An answer that is not streamed is one line. */
export async function readAnswer(
  response: UpstreamResponse,
  { request, plan, meter, write }: Call,
  errorOf: (frame: JsonObject) => UpstreamError,
): Promise<Whole> {
  let whole: Whole | undefined;

  /** Output that comes together with the ending stays with that. */
  function readLines(lines: string[]): Output[] {
    const outputs: Output[] = [];
    for (const line of lines) {
      const frame = parseObject(line);
      if (!frame || whole) throw malformed();
      if (frame.error !== undefined) throw errorOf(frame);
      if (frame.remote_host || frame.remote_model)
        throw new UpstreamError('drift', 'the answer came from a remote host');
      const { model, inference_provenance: provenance } = frame;
      if (request.kind === 'embedding') whole = { last: [], ending: readEmbeddings(frame, request), provenance };
      else {
        const output = readOutput(frame);
        if (output) outputs.push(output);
        if (frame.done === true) whole = { last: outputs, ending: readEnding(frame, plan), model, provenance };
      }
    }
    return whole ? [] : outputs;
  }

  const splitter = new LineSplitter();
  const size = readSize(request);
  for (let chunk = await response.read(size); chunk; chunk = await response.read(size)) {
    meter.count(chunk.length, splitter.pendingBytes + chunk.length);
    const outputs = readLines(splitter.push(chunk));
    if (outputs.length > 0) await write(outputs);
  }
  readLines(splitter.end());
  // Ollama ends a 200 this way when a model repeats itself.
  if (!whole) throw new UpstreamError('incomplete', 'the answer stopped before it was done');
  const { finish } = whole.ending;
  if (finish === 'load' && !isLoad(request))
    throw new UpstreamError('incomplete', 'it loaded the model and gave no answer');
  if (finish === 'unload' && !isUnload(request)) throw malformed();
  return whole;
}

/** The output in one line of a generate or chat answer. */
function readOutput(frame: JsonObject): Output | undefined {
  const source = isObject(frame.message) ? frame.message : frame;
  const text = (source === frame ? frame.response : source.content) ?? '';
  const { thinking = '' } = source;
  if (typeof text !== 'string' || typeof thinking !== 'string') throw malformed();
  if (!text && !thinking && !source.tool_calls && !frame.logprobs) return undefined;
  return {
    text,
    thinking: thinking || undefined,
    toolCalls: source.tool_calls ? read(toolCalls, source.tool_calls) : undefined,
    logprobs: frame.logprobs ? read(logprobs, frame.logprobs) : undefined,
  };
}

function readEnding(frame: JsonObject, { outputTokens, window }: Plan): Ending {
  const last = read(lastFrame, frame);
  const { prompt_eval_count: prompt = 0, eval_count: written = 0 } = last;
  // With no reason given, only the counts can show that a limit ended the answer.
  const finish = last.done_reason ?? (written >= Math.min(outputTokens, window - prompt) ? 'length' : 'stop');
  return { finish, context: last.context, ...usage(last) };
}

function readEmbeddings(frame: JsonObject, { inputs, unscaled }: Embedding): Ending {
  const reply = read(embedReply, frame);
  const embeddings = (unscaled ? [reply.embedding ?? []] : (reply.embeddings ?? [])).filter(({ length }) => length > 0);
  if (embeddings.length !== inputs.length) {
    throw new UpstreamError('incomplete', `it gave ${embeddings.length} embeddings for ${inputs.length} inputs`);
  }
  return { finish: inputs.length > 0 ? 'stop' : 'load', embeddings, ...usage(reply) };
}

function malformed(): UpstreamError {
  return new UpstreamError('incomplete', "the answer is cut or is not in Ollama's format");
}

function usage(reply: z.output<typeof counts>): Omit<Ending, 'finish'> {
  return {
    promptTokens: reply.prompt_eval_count,
    outputTokens: reply.eval_count,
    timings: {
      total: reply.total_duration,
      load: reply.load_duration,
      prompt: reply.prompt_eval_duration,
      output: reply.eval_duration,
    },
  };
}

function read<T>(schema: z.ZodType<T>, value: unknown): T {
  const { data } = schema.safeParse(value);
  if (data === undefined) throw malformed();
  return data;
}
