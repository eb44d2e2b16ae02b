// A request that one gate answers as it stands: a question about a model, or one about a batch.
import { Readable } from 'node:stream';
import { GATE_HEADER } from '../../core/table/gate.ts';
import type { Connection } from '../../core/upstream/connection.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { BALANCED_DIALS } from '../../core/upstream/network.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import type { HttpRequest } from '../../core/upstream/short-reply.ts';
import { readBody } from '../../core/upstream/short-reply.ts';
import type { ProxyError } from '../../proxy/errors.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { ModelEndpoint } from '../../proxy/routing/model-endpoint.ts';
import { asCaller } from '../forwarded.ts';
import { atGate, noGateAnswers, refusalOf } from '../gates.ts';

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

export interface RelayOptions {
  /** The statuses of refusals after which no other gate is tried. */
  final?: readonly number[];
  /** Whether a 404 may be that of the wrong replica behind a ClusterIP, where a new connection may reach another. */
  searches?: boolean;
}

/** Tries the gates in order, and passes on the first success. Otherwise throws the refusal that says the most. */
export async function relay(
  exchange: Exchange,
  gates: readonly ModelEndpoint[],
  request: HttpRequest,
  { final = [], searches = false }: RelayOptions = {},
): Promise<void> {
  const refusals: ProxyError[] = [];
  const tries = gates.map((gate) => ({ gate, redials: 0 }));
  for (const { gate, redials } of tries) {
    const send = (connection: Connection) => passOn(exchange, gate, connection, asCaller(exchange.context, request));
    const refusal = await atGate(gate, exchange.context.signal, send, { dials: redials > 0 }).catch(
      (error: unknown) => {
        if (error instanceof UpstreamError) return noGateAnswers([gate.describe(error.message)]);
        throw error;
      },
    );
    if (!refusal) return;
    if ([400, 413, ...final].includes(refusal.status)) throw refusal;
    if (searches && refusal.status === 404 && gate.server.balanced && redials < BALANCED_DIALS)
      tries.push({ gate, redials: redials + 1 });
    refusals.push(refusal);
  }
  // A gate that does not know the key says less than one that lacks the batch, and that less than one that is down.
  throw refusals.sort((a, b) => b.status - a.status)[0] ?? noGateAnswers();
}

/** Resolves with the gate's refusal, or with nothing once its answer has gone to the caller. */
async function passOn(
  { reply, state }: Exchange,
  { server, target }: ModelEndpoint,
  gate: Connection,
  request: HttpRequest,
) {
  const unwatch = state.stalls.watch(gate, server);
  try {
    const response = await gate.send(request);
    const { status, headers } = response;
    if (!headers[GATE_HEADER]) throw new UpstreamError('error', `a server that is no gate answered ${status}`);
    if (status >= 300) {
      return refusalOf({ status, headers, body: (await readBody(response, MAX_ERROR_BYTES)) ?? Buffer.alloc(0) });
    }
    const passed = PASSED_HEADERS.map((name) => [name, headers[name.toLowerCase()]]).filter(([, value]) => value);
    reply.headers['Modelpin-Backend'] = target.backend.name;
    await reply.pipe(status, Object.fromEntries(passed), Readable.from(chunksOf(response), { objectMode: false }));
    return undefined;
  } finally {
    unwatch();
  }
}

async function* chunksOf(response: UpstreamResponse): AsyncGenerator<Buffer> {
  for (let chunk = await response.read(); chunk; chunk = await response.read()) yield chunk;
}
