// A request that one gate answers as it stands: a question about a model, or one about a batch.
import { Readable } from 'node:stream';
import type { Connection } from '../../core/upstream/connection.ts';
import { BALANCED_DIALS } from '../../core/upstream/network.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import type { HttpRequest } from '../../core/upstream/short-reply.ts';
import { readBody, readReply } from '../../core/upstream/short-reply.ts';
import type { ErrorCode, ProxyError } from '../../proxy/errors.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import type { Route } from '../../proxy/routing/route-table.ts';
import { asCaller } from '../forwarded.ts';
import { atGate, unanswered } from '../gates.ts';
import { isSuccess, mostTelling, refusalOf } from '../refusals.ts';
import { healthPath, mismatchOf, nameOf } from './pins.ts';

/** The rest are about the hop, or are this process's to set. */
const PASSED_HEADERS = [
  'Content-Type',
  'Content-Length',
  'Location',
  'Preference-Applied',
  'Modelpin-Digest',
  'Modelpin-Runtime',
  'Modelpin-Gpu-Percent',
];
const MAX_ERROR_BYTES = 64 * 1024;
/** No other gate would take the request either. */
const FINAL: readonly ErrorCode[] = ['invalid_request', 'body_too_large'];
/** A gate may be hashing the model. The stall detector ends a call to a dead one. */
const HEALTH_LIMITS = { maxBytes: MAX_ERROR_BYTES, timeoutMs: Number.POSITIVE_INFINITY };

export interface RelayOptions {
  /** The pin that the answer has to be about. */
  about?: Route;
  /** The pins that a gate has to serve to this caller before it gets the request. */
  needs?: readonly Route[];
  /** A further refusal after which no other gate is tried. */
  final?: ErrorCode;
  /** Whether a 404 may be that of the wrong replica behind a ClusterIP, where a new connection may reach another. */
  searches?: boolean;
}

/** Tries the gates in order, and passes on the first success. Otherwise throws the refusal that says the most. */
export async function relay(
  exchange: Exchange,
  gates: readonly ModelEndpoint[],
  request: HttpRequest,
  { about, needs = [], final, searches = false }: RelayOptions = {},
): Promise<void> {
  const { context, state, reply } = exchange;

  /** Resolves with the gate's refusal, or with nothing once its answer has gone to the caller. */
  async function passOn(gate: ModelEndpoint, connection: Connection): Promise<ProxyError | undefined> {
    for (const route of needs) {
      const question = asCaller(context, { method: 'GET', path: healthPath(nameOf(route)) });
      const health = await readReply(connection, question, HEALTH_LIMITS);
      const refusal = isSuccess(health) ? mismatchOf(route, gate, health.headers) : refusalOf(health, health.body);
      if (refusal) return refusal;
    }
    const response = await connection.send(asCaller(context, request));
    const { status, headers } = response;
    if (!isSuccess(response)) return refusalOf(response, await readBody(response, MAX_ERROR_BYTES));
    const mismatch = about && mismatchOf(about, gate, headers);
    if (mismatch) return mismatch;
    const passed = PASSED_HEADERS.map((name) => [name, headers[name.toLowerCase()]]).filter(([, value]) => value);
    reply.headers['Modelpin-Backend'] = gate.target.backend.name;
    await reply.pipe(status, Object.fromEntries(passed), Readable.from(chunksOf(response), { objectMode: false }));
    return undefined;
  }

  const refusals: ProxyError[] = [];
  const tries = gates.map((gate) => ({ gate, redials: 0 }));
  for (const { gate, redials } of tries) {
    const watched = (connection: Connection) => {
      const unwatch = state.stalls.watch(connection, gate.server);
      return passOn(gate, connection).finally(unwatch);
    };
    const refusal = await atGate(gate, context.signal, watched, { dials: redials > 0 }).catch((error: unknown) =>
      unanswered(gate, error),
    );
    if (!refusal) return;
    if (FINAL.includes(refusal.code) || refusal.code === final) throw refusal;
    if (searches && refusal.status === 404 && gate.server.balanced && redials < BALANCED_DIALS)
      tries.push({ gate, redials: redials + 1 });
    refusals.push(refusal);
  }
  throw mostTelling(refusals);
}

async function* chunksOf(response: UpstreamResponse): AsyncGenerator<Buffer> {
  for (let chunk = await response.read(); chunk; chunk = await response.read()) yield chunk;
}
