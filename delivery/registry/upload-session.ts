import type { Descriptor } from '../../core/registry/manifest.ts';
import type { ApiCall } from './api.ts';
import type { Destination } from './connect.ts';
import type { Exchange } from './exchange.ts';
import type { UploadPlace } from './saved-uploads.ts';
import { destinationOf, expectStatus } from './send.ts';

const BYTES_TYPE = { 'content-type': 'application/octet-stream' };

/** Calls one repository with the right to push. */
export type Push = (call: Pick<ApiCall, 'method' | 'path' | 'headers' | 'body'>) => Promise<Exchange>;

/** One blob's upload, as the registry keeps it between requests. Each method makes one request. */
export class UploadSession {
  /** How many bytes the registry is known to hold. */
  offset: number;
  /** The smallest chunk that the registry takes, other than the last. */
  readonly minChunkBytes: number;
  readonly #send: Push;
  /** Where the next request goes. Each reply may name a new place. */
  #location: Destination;

  constructor(send: Push, location: Destination, { offset = 0, minChunkBytes = 0 }) {
    this.#send = send;
    this.#location = location;
    this.offset = offset;
    this.minChunkBytes = minChunkBytes;
  }

  get place(): UploadPlace {
    return { url: this.#location.url.href, offset: this.offset };
  }

  async append(chunk: Buffer): Promise<void> {
    const end = this.offset + chunk.length;
    const headers = {
      ...BYTES_TYPE,
      'content-length': String(chunk.length),
      'content-range': `${this.offset}-${end - 1}`,
    };
    // The spec says 202, but crane answers 204 and Amazon's registry 201.
    await this.#call({ method: 'PATCH', headers, body: chunk }, 201, 202, 204);
    this.offset = end;
  }

  /** Asks how much has arrived, after a request that broke. */
  async refresh(): Promise<void> {
    const { headers } = await this.#call({ method: 'GET' }, 204);
    const last = /^(?:bytes=)?0-(\d+)$/.exec(headers.range ?? '')?.[1];
    // An empty upload is reported as 0-0 too.
    if (last !== undefined && last !== '0') this.offset = Number(last) + 1;
  }

  /** `rest` is all of the blob after `offset`, which may be nothing. */
  async finish({ digest, size }: Descriptor, rest: Buffer | AsyncIterable<Buffer>): Promise<void> {
    const url = new URL(this.#location.url);
    // The rest of the query may be signed, so it stays as it was written.
    url.search += `${url.search ? '&' : ''}digest=sha256:${digest}`;
    const headers = { ...BYTES_TYPE, 'content-length': String(size - this.offset) };
    await expectStatus(await this.#send({ method: 'PUT', path: { ...this.#location, url }, headers, body: rest }), 201);
  }

  /** Frees the registry's room. A failure does not matter, since registries drop idle uploads in time. */
  async cancel(): Promise<void> {
    await this.#call({ method: 'DELETE' }, 204).catch(() => {});
  }

  async #call(call: Omit<Parameters<Push>[0], 'path'>, ...statuses: number[]): Promise<Exchange> {
    const reply = await expectStatus(await this.#send({ ...call, path: this.#location }), ...statuses);
    if (reply.headers.location) this.#location = destinationOf(reply, 'its upload', reply.headers.location);
    return reply;
  }
}
