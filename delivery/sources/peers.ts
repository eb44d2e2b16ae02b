// Blobs from the gates of a pin's other replicas and backends.
import type { Descriptor } from '../../core/registry/manifest.ts';
import { BLOBS_PATH, type FailureReason, type Peer } from '../../core/table/delivery.ts';
import { Connection } from '../../core/upstream/connection.ts';
import { isUpstreamError } from '../../core/upstream/error.ts';
import { accessFrom, BALANCED_DIALS, headlessUrls, type Network } from '../../core/upstream/network.ts';
import { readVersion } from '../../core/upstream/ollama-api.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { messageOf } from '../../core/util/errors.ts';
import { settledWithin, startReplyTimeout } from '../../core/util/wait.ts';
import { DeliveryError } from '../error.ts';
import { isPassingStatus, type Source, STALL_MS } from './source.ts';

export const PEER_PREFIX = 'peer ';

const DNS_WAIT_MS = 5000;
const REFUSALS: Record<number, [FailureReason, string]> = {
  401: ['Unauthorized', 'its gate does not know this one: give its backend a gate field, or auth with a key'],
  403: ['Unauthorized', 'its gate does not let this one have the blob'],
  404: ['BlobNotFound', 'does not have it'],
  429: ['RateLimited', 'is sending too many blobs already'],
};

/** Gives a source for each address. A pod that is not Ready has none, so a new gate does not ask itself. */
export async function peerSources(peer: Peer, network: Network): Promise<Source[]> {
  const { dial, dns } = network;
  const { address } = peer;
  if (address.kind === 'socket') return [];
  const listing = address.kind === 'headless' ? headlessUrls(address, dns).catch(() => []) : undefined;
  const urls = listing ? ((await settledWithin(listing, DNS_WAIT_MS)) ? await listing : []) : [address.url];
  const access = accessFrom(network, peer.backend, peer);
  const dials = address.kind === 'balanced' ? BALANCED_DIALS : 1;
  return urls.map((url) => peerSource(url, dials, () => new Connection(dial, { url, ...access })));
}

function peerSource(url: string, dials: number, connect: () => Connection): Source {
  /** Each of these has delivered a blob, so it leads to a replica that is likely to have the next. */
  const idle: Connection[] = [];
  return {
    name: PEER_PREFIX + new URL(url).host,
    async *read(blob, offset, signal) {
      // Through a ClusterIP, each connection may reach another replica.
      for (let left = dials; ; ) {
        const kept = idle.pop();
        const connection = kept ?? connect();
        let sent = false;
        try {
          for await (const piece of readFrom(connection, blob, offset, signal)) {
            sent = true;
            yield piece;
          }
          idle.push(connection);
          return;
        } catch (error) {
          signal.throwIfAborted();
          // A kept connection may have been closed since its last blob.
          const again = error instanceof Refusal ? --left > 0 : kept && !sent && !(error instanceof DeliveryError);
          if (!again) throw asDeliveryError(error);
        } finally {
          if (!idle.includes(connection)) connection.close();
        }
      }
    },
  };
}

/** A server that answers has refused the blob, before sending any byte. */
class Refusal extends DeliveryError {}

async function* readFrom(connection: Connection, blob: Descriptor, offset: number, signal: AbortSignal) {
  const close = (): void => connection.close();
  async function inTime<T>(reply: Promise<T>): Promise<T> {
    const stalled = () =>
      connection.close(new DeliveryError('SourceStalled', `silent for ${formatDuration(STALL_MS)}`));
    const timer = startReplyTimeout(stalled, STALL_MS);
    return reply.finally(() => clearTimeout(timer));
  }
  signal.addEventListener('abort', close);
  try {
    signal.throwIfAborted();
    // The pod's token is sent only once the server has shown itself to be a gate.
    if (!connection.isGate) await readVersion(connection);
    if (!connection.isGate) throw new Refusal('BlobNotFound', 'has no gate');
    const path = `${BLOBS_PATH}/sha256:${blob.digest}`;
    const response = await inTime(connection.send({ method: 'GET', path, headers: { range: `bytes=${offset}-` } }));
    checkStatus(response);
    for (let chunk = await inTime(response.read()); chunk; chunk = await inTime(response.read())) yield chunk;
  } finally {
    signal.removeEventListener('abort', close);
  }
}

function checkStatus({ status }: UpstreamResponse): void {
  if (status === 206) return;
  const [reason, message] = REFUSALS[status] ?? ['SourceError', `answered ${status}`];
  throw new Refusal(reason, message, { passing: isPassingStatus(status) });
}

/** A Service with no ready pod refuses connections. That is usual, and must not hide a registry's own failure. */
function asDeliveryError(error: unknown): DeliveryError {
  if (error instanceof DeliveryError) return error;
  const refused = isUpstreamError(error, 'credential-missing', 'credential-refused');
  return new DeliveryError(refused ? 'Unauthorized' : 'BlobNotFound', messageOf(error), { passing: !refused });
}
