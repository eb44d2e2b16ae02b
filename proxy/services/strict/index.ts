import { UpstreamError } from '../../../core/upstream/error.ts';
import type { JsonObject } from '../../../core/util/json.ts';
import { usage } from '../../dialects/ollama/encode.ts';
import { type ErrorCode, invalid, ProxyError } from '../../errors.ts';
import type { Completion } from '../../inference.ts';
import type { HttpApi, Params } from '../../listeners/http/api.ts';
import type { Exchange } from '../../listeners/http/exchange.ts';
import { readJson } from '../../listeners/read-json.ts';
import type { RoutePolicy } from '../../pipeline/context.ts';
import type { Answer } from '../../pipeline/lease.ts';
import { infer, type Result } from '../../pipeline/pipeline.ts';
import type { Route } from '../../routing/route-table.ts';
import type { Head } from '../../telemetry/record.ts';
import { reportHealth } from '../health.ts';
import { strictDecoder } from './request.ts';
import { strictRouter } from './route.ts';

const MAX_BODY_BYTES = 131_072;
const MAX_ANSWER_BYTES = 524_288;

/** The request has passed every rule and asks for a bounded answer, so these are the backend's own errors. */
const CODES: Partial<Record<ErrorCode, ErrorCode>> = {
  invalid_request: 'backend_error',
  answer_too_large: 'backend_unavailable',
};

const POLICY: RoutePolicy = { narrow: strictRouter(), check: checkAnswer };

/** Reproducible one-shot generation: nothing is adjusted for the caller, and only a finished answer is a 200. */
export function strict(): HttpApi {
  const decode = strictDecoder();

  async function generate(exchange: Exchange, params: Params): Promise<void> {
    const route = resolveStrict(exchange, params);
    const request = decode(await readBody(exchange), route.model);
    const result = await infer(exchange.context, request).catch(reword);
    checkOutput(request, result);
    exchange.reply.json({
      model: route.model.model,
      created_at: new Date().toISOString(),
      response: result.output.text,
      done: true,
      done_reason: result.ending.finish,
      ...usage(result.ending),
      inference_provenance: result.provenance,
    });
  }

  return {
    prefix: '/strict/',
    routes: {
      'POST /strict/:name/api/generate': generate,
      'GET /strict/:name/health': (exchange, params) => {
        resolveStrict(exchange, params);
        return reportHealth(exchange);
      },
    },
    error: ({ code, message }) => ({ error: code === 'not_found' ? 'no such route' : message }),
  };
}

// An error here may hold neither the caller's values nor a backend's words, so those that could are said again.

export function resolveStrict(exchange: Exchange, { name }: Params): Route {
  exchange.context.policy = POLICY;
  try {
    return exchange.context.resolve(String(name));
  } catch (error) {
    if (!(error instanceof ProxyError)) throw error;
    if (error.code === 'invalid_request') throw invalid('Modelpin-Backend names no backend of this model');
    if (error.code !== 'model_not_pinned') throw error;
    throw new ProxyError(error.code, `no such model; ${exchange.context.describeNames()}`);
  }
}

async function readBody(exchange: Exchange): Promise<JsonObject> {
  const { bodyBytes, jsonDepth } = exchange.state.limits;
  const body = await exchange.body(Math.min(MAX_BODY_BYTES, bodyBytes));
  if (body.length === 0) throw new ProxyError('body_too_large', `the body must be 1 to ${MAX_BODY_BYTES} bytes`);
  try {
    return readJson(body, jsonDepth, exchange.context.memory);
  } catch (error) {
    if (!(error instanceof ProxyError) || error.code !== 'invalid_request') throw error;
    throw invalid(`the body must be a JSON object in UTF-8, at most ${jsonDepth} levels deep`);
  }
}

function reword(error: unknown): never {
  if (!(error instanceof ProxyError) || error.failures.length === 0) throw error;
  const code = CODES[error.code] ?? error.code;
  const accounts = error.failures.map(({ backend, reason }) => `${backend}: ${reason}`);
  const message = [code.replaceAll('_', ' '), ...new Set(accounts)].join('; ');
  throw new ProxyError(code, message, error.failures, error.retryAfterS);
}

function checkAnswer({ model, output, ending }: Answer, { check }: Head): void {
  // Measured when assembled: a backend with a stallTimeout streams, and its framing is no part of the answer.
  if (Buffer.byteLength(JSON.stringify({ ...output, ...ending })) > MAX_ANSWER_BYTES) {
    throw new UpstreamError('incomplete', `the answer is over the limit of ${MAX_ANSWER_BYTES} bytes`);
  }
  if (model !== check.model) throw new UpstreamError('incomplete', 'the answer names another model');
  if (ending.finish === 'stop' && output.text.trim() === '')
    throw new UpstreamError('incomplete', 'the answer has no text');
}

/** Past the pipeline, so that there is no failover: with the same weights and seed, the next would say the same. */
function checkOutput({ format }: Completion, { output, ending }: Result): void {
  if (ending.finish === 'length') {
    throw new ProxyError('output_incomplete', 'output_incomplete: the answer reached num_predict before its end');
  }
  try {
    if (format) JSON.parse(output.text);
  } catch {
    throw new ProxyError('output_invalid', 'output_invalid: the answer is not JSON, though format was given');
  }
}
