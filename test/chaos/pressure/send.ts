import { once } from 'node:events';
import { connect } from 'node:net';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { timed } from '../client.ts';

export const HUNG_MS = 180_000;

export const several = (count, work) =>
  Promise.all(Array.from({ length: count }, (_, at) => timed(() => work(at), HUNG_MS)));

/** Enough of an answer's end to hold its error frame or terminator. */
const TAIL_BYTES = 2048;
/** A batch's result has the code as its `type`, and the status as its `code`. */
const ERROR_CODE = /"(?:code|type(?=":"\w+","code":\d))":"(\w+)"/;

/**
 * Sends a body, or an iterable of its pieces, and says how that ended: `ok` or an error code.
 * Answers are skimmed and not parsed, as some are huge.
 */
export async function deliver(client, entrance, body) {
  const outgoing = entrance === 'socket' ? connect(client.socket).on('error', () => {}) : client.begin(entrance);
  const source = body instanceof Uint8Array ? undefined : Readable.from(body);
  if (source) source.pipe(outgoing, { end: false });
  else outgoing.end(body);
  try {
    return { outcome: await (entrance === 'socket' ? lineOutcome(outgoing) : httpOutcome(client, outgoing)) };
  } finally {
    source?.destroy();
    outgoing.destroy();
  }
}

async function lineOutcome(socket) {
  for await (const line of createInterface({ input: socket })) return JSON.parse(line).code ?? 'ok';
  throw new Error('the socket closed with no answer');
}

async function httpOutcome(client, outgoing) {
  const [response] = await once(outgoing, 'response');
  return skim(client, response);
}

/** The outcome that a raw connection's first bytes tell. */
export async function firstOutcome(socket) {
  for await (const head of socket.iterator({ destroyOnReturn: false })) {
    return /^modelpin-error: (\w+)/im.exec(head)?.[1] ?? 'ok';
  }
  throw new Error('the connection closed with no answer');
}

export async function skim(client, response) {
  let tail = '';
  for await (const chunk of response) tail = tail.slice(-TAIL_BYTES) + chunk.subarray(-TAIL_BYTES).toString('latin1');
  const { location, 'modelpin-error': refusal } = response.headers;
  // A finished batch stays in the store until it is deleted.
  if (location) (await once(client.begin(location, { method: 'DELETE' }).end(), 'response'))[0].resume();
  return refusal ?? ERROR_CODE.exec(tail)?.[1] ?? 'ok';
}
