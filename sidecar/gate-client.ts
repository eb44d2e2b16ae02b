// A call to a gate, which checks the pin itself and says what it found.
import * as z from 'zod';
import { GATE_HEADER } from '../core/table/gate.ts';
import type { Connection } from '../core/upstream/connection.ts';
import { UpstreamError, type UpstreamErrorKind } from '../core/upstream/error.ts';
import {
  ERROR_DETAILS_HEADER,
  type ErrorDetails,
  type GateTerms,
  readErrorDetails,
  TERMS_HEADER,
} from '../core/upstream/gate-terms.ts';
import { isObject, type JsonObject } from '../core/util/json.ts';
import { LineSplitter } from '../core/util/lines.ts';
import { clip } from '../core/util/text.ts';
import type { ErrorCode } from '../proxy/errors.ts';
import type { Output } from '../proxy/inference.ts';
import { readErrorBody } from '../proxy/protocols/error-body.ts';
import { AnswerReader } from '../proxy/protocols/ollama/answer.ts';
import { failure } from '../proxy/protocols/ollama/failure.ts';
import { encodeRequest } from '../proxy/protocols/ollama/request.ts';
import type { Call, CallResult } from '../proxy/protocols/protocol.ts';
import { readSize } from '../proxy/protocols/read-size.ts';

/** How each of a gate's errors is routed. Any other backs the gate off. */
const KINDS: Partial<Record<ErrorCode, UpstreamErrorKind>> = {
  context_exceeded: 'overflow',
  pin_mismatch: 'drift',
  model_not_pinned: 'drift',
  busy: 'full',
  invalid_request: 'unsupported',
  body_too_large: 'unsupported',
  forbidden: 'unsupported',
  output_incomplete: 'rejected',
  output_invalid: 'rejected',
  crashes_backend: 'rejected',
  answer_too_large: 'too-large',
  unauthorized: 'credential-refused',
  backend_error: 'error',
  timeout: 'incomplete',
  client_stalled: 'incomplete',
  backend_unavailable: 'overloaded',
  no_table: 'overloaded',
};

const confirmation = z.object({
  model_digest: z.string().nullable(),
  verified: z.enum(['weights', 'manifest']).optional().catch(undefined),
  options: z.custom<JsonObject>(isObject),
  truncated_inputs: z.array(z.int()).optional(),
});

/** Fills in `call.check` from the gate's word, before any output. */
export async function* callGate(
  connection: Connection,
  call: Call,
  terms: GateTerms,
): AsyncGenerator<Output[], CallResult> {
  const { request, check, traceparent, meter, background } = call;
  // The gate knows the model and the runtime, and settles these itself.
  const plan = request.kind === 'embedding' ? call.plan : { ...call.plan, think: request.think };
  const { path, body } = encodeRequest({ request, plan, check });
  const forced = request.kind === 'chat' && request.mustCall ? { tool_choice: 'required' } : undefined;
  const headers = { [TERMS_HEADER]: JSON.stringify(terms), ...(background && { 'modelpin-priority': 'background' }) };
  const text = JSON.stringify(Object.assign(body, forced));
  const response = await connection.send({ method: 'POST', path, body: text, traceparent, headers });

  const { status, headers: said } = response;
  if (status !== 200) {
    const { error } = (await readErrorBody(response)) ?? {};
    if (!said[GATE_HEADER]) throw failure(status, path, error, request, plan);
    throw gateError({ error, code: said['modelpin-error'] }, readErrorDetails(said[ERROR_DETAILS_HEADER]));
  }
  const digest = said['modelpin-digest'];
  if (!said[GATE_HEADER] || (terms.digests && !terms.digests.includes(String(digest)))) throw unconfirmed();
  check.digest = terms.digests && String(digest);

  const splitter = new LineSplitter();
  const answer = new AnswerReader(request, plan, (frame) => gateError(frame));
  const size = readSize(request);
  for (let chunk = await response.read(size); chunk; chunk = await response.read(size)) {
    meter.count(chunk.length, splitter.pendingBytes + chunk.length);
    const outputs = answer.read(splitter.push(chunk));
    if (outputs.length > 0) yield outputs;
  }
  const result = answer.end(splitter.end());
  const { data } = confirmation.safeParse(answer.provenance);
  if (!data || data.model_digest !== (digest ?? null)) throw unconfirmed();
  check.verified = terms.digests ? data.verified : undefined;
  result.ending.truncated = data.truncated_inputs;
  return { api: path, options: data.options, ...result };
}

function gateError({ error, code }: JsonObject, details?: ErrorDetails): UpstreamError {
  const known = typeof code === 'string' && Object.hasOwn(KINDS, code) ? (code as ErrorCode) : 'backend_error';
  const quote = typeof error === 'string' ? clip(error, 1000) : undefined;
  return new UpstreamError(KINDS[known] ?? 'error', `its gate answered ${known}`, { ...details, quote, code: known });
}

/** Behind a load balancer, a replica with no gate may have got the call. */
function unconfirmed(): UpstreamError {
  return new UpstreamError('error', 'no gate confirmed the pin of this answer', { code: 'backend_error' });
}
