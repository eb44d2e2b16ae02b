// The calls that change what an Ollama holds. Its store is never written to.
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Readable } from 'node:stream';
import { MANIFEST_TYPE } from '../../core/registry/manifest.ts';
import { unloadModel } from '../../core/store/unload.ts';
import type { Connection } from '../../core/upstream/connection.ts';
import { readVersion, type Tags } from '../../core/upstream/ollama-api.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { type HttpRequest, readReply } from '../../core/upstream/short-reply.ts';
import { messageOf } from '../../core/util/errors.ts';
import { parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import { DeliveryError } from '../error.ts';
import { runTrial, type Trial } from './trial.ts';

/** Each of these calls has Ollama read every manifest. */
const CHANGE_TIMEOUT_MS = 60_000;
/** An idle connection ends after a minute. */
const KEEP_OPEN_MS = 30_000;
const NO_ROOM = /no space left|quota exceeded/i;
const NO_WRITING = /read-only file system|permission denied|operation not permitted/i;

/** Every failure is a DeliveryError. Names are changed only through the Safeguard. */
export class OllamaAdmin {
  readonly #client: OllamaClient;
  #watched: Connection | undefined;

  constructor(client: OllamaClient) {
    this.#client = client;
  }

  tags(): Promise<Tags> {
    return this.#explained(this.#client.tags());
  }

  version(): Promise<string> {
    return this.#explained(this.#client.version());
  }

  async hasBlob(digest: string): Promise<boolean> {
    return (await this.#call({ method: 'HEAD', path: `/api/blobs/sha256:${digest}` }, [404])) === 200;
  }

  /** Ollama discards an upload that breaks off. False if the bytes have another hash, and are kept under that. */
  async upload(digest: string, bytes: Buffer | AsyncIterable<Buffer>, signal?: AbortSignal): Promise<boolean> {
    const body = Buffer.isBuffer(bytes) ? bytes : Readable.from(bytes, { objectMode: false });
    const request = { method: 'POST', path: `/api/blobs/sha256:${digest}`, body } as const;
    const status = await this.#call(request, [201, 400], signal).finally(
      () => body instanceof Readable && body.destroy(),
    );
    return status !== 400;
  }

  /**
   * Returns the scratch name that ends in `path`, and tells `naming` of it first. Every blob must be there.
   * Only a pull takes a manifest's own bytes, so they are served to Ollama for a moment.
   */
  async putManifest(path: string, text: string, naming: (name: string) => void): Promise<string> {
    let asked = false;
    const server = createServer((request, response) => {
      asked = true;
      if (request.url !== `/v2/${path.replace(':', '/manifests/')}`) response.writeHead(404).end();
      else response.writeHead(200, { 'Content-Type': MANIFEST_TYPE }).end(text);
    });
    try {
      await once(server.listen(0, '127.0.0.1'), 'listening');
      const name = `127.0.0.1:${(server.address() as AddressInfo).port}/${path}`;
      naming(name);
      await this.#change('POST', '/api/pull', { model: `http://${name}`, insecure: true, stream: false });
      return name;
    } catch (error) {
      if (asked || !/dial tcp/.test(messageOf(error))) throw error;
      throw new DeliveryError(
        'OllamaError',
        "Ollama cannot reach modelpin on loopback; in a container it needs the host's network",
      );
    } finally {
      server.close().closeAllConnections();
    }
  }

  /** False if there is no such source. */
  async copy(source: string, destination: string): Promise<boolean> {
    return (await this.#change('POST', '/api/copy', { source, destination }, [404])) === 200;
  }

  async remove(model: string): Promise<void> {
    await this.#change('DELETE', '/api/delete', { model }, [404]);
  }

  /** Throws unless the model loads and answers. */
  trial(model: string, trial: Trial, signal: AbortSignal): Promise<void> {
    return this.#use((connection) => runTrial(connection, model, trial), signal);
  }

  /** Ends the runner that a request for this model would get. */
  unload(model: string): Promise<void> {
    return this.#use((connection) => unloadModel(connection, model));
  }

  /** Returns a connection that stays open for as long as the Ollama process that answers now. */
  async watch(): Promise<Connection> {
    this.#watched?.close();
    const connection = this.#client.connect();
    this.#watched = connection;
    const ping = () => readVersion(connection).catch(() => connection.close());
    const timer = setInterval(() => (connection.closed ? clearInterval(timer) : ping()), KEEP_OPEN_MS).unref();
    await ping();
    return connection;
  }

  close(): void {
    this.#watched?.close();
    this.#client.close();
  }

  #change(method: HttpRequest['method'], path: string, body: object, alsoFine: number[] = []): Promise<number> {
    return this.#call({ method, path, body: JSON.stringify(body) }, alsoFine);
  }

  async #call(request: HttpRequest, alsoFine: number[], signal?: AbortSignal): Promise<number> {
    const uploads = typeof request.body === 'object';
    const timeoutMs = uploads ? Number.POSITIVE_INFINITY : CHANGE_TIMEOUT_MS;
    const { status, body } = await this.#use(async (connection) => {
      const reply = await readReply(connection, request, { timeoutMs });
      // Ollama may have answered an upload before it had read the body.
      if (uploads && reply.status !== 201) connection.close();
      return reply;
    }, signal);
    if (alsoFine.includes(status)) return status;
    const error = parseObject(body.toString())?.error;
    if (status === 200 && !error) return status;
    const cause = clip(String(error ?? status));
    if (NO_ROOM.test(cause)) throw new DeliveryError('DiskFull', `Ollama's disk is full: ${cause}`);
    if (NO_WRITING.test(cause)) {
      const remedy = "mount the volume for writing, and make Ollama's user its owner";
      throw new DeliveryError('StoreReadOnly', `Ollama cannot write to its store (${cause}): ${remedy}`);
    }
    const advice = status === 403 ? "; if that address is a gate or a sidecar, give Ollama's own port" : '';
    throw new DeliveryError('OllamaError', `Ollama's ${request.path.split('/')[2]} call failed: ${cause}${advice}`);
  }

  #use<T>(work: (connection: Connection) => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    return this.#explained(this.#client.use(work, signal));
  }

  #explained<T>(work: Promise<T>): Promise<T> {
    return work.catch((error: unknown) => {
      if (error instanceof DeliveryError) throw error;
      throw new DeliveryError('OllamaError', `Ollama at ${this.#client.url}: ${messageOf(error)}`);
    });
  }
}
