import { isUtf8 } from 'node:buffer';
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import {
  type Descriptor,
  digestOf,
  MANIFEST_TYPE,
  MAX_MANIFEST_BYTES,
  OCI_MANIFEST_TYPE,
} from '../../core/registry/manifest.ts';
import { parseHubRepository, parseRepository, type Repository } from '../../core/registry/repository.ts';
import { createDialer, type Dialer } from '../../core/upstream/dialer.ts';
import { parseObject } from '../../core/util/json.ts';
import { quoted } from '../../core/util/text.ts';
import { DeliveryError } from '../error.ts';
import { HubApi, type HubOptions } from '../hub/api.ts';
import { HubClient } from '../hub/client.ts';
import { type Source, STALL_MS } from '../sources/source.ts';
import { locate, RegistryApi } from './api.ts';
import { BlobReader } from './blob-reader.ts';
import { Connections } from './connections.ts';
import type { Exchange } from './exchange.ts';
import type { Logins } from './logins.ts';
import { parseProxy } from './proxy.ts';
import type { UploadPlace } from './saved-uploads.ts';
import { destinationOf, expectStatus, statusError } from './send.ts';
import { type Push, UploadSession } from './upload-session.ts';

const OTHER_TYPES = `${OCI_MANIFEST_TYPE}, application/vnd.oci.image.index.v1+json`;
/** A digest, or a tag. */
const REFERENCE = new RegExp(`^(sha256:${HEX_DIGEST}|\\w[\\w.-]{0,127})$`);

export interface RegistryOptions {
  /** Asked at each call, so that a changed file takes effect. */
  logins?: (() => Logins | undefined) | undefined;
  /** The URL of an HTTP proxy for all registry traffic. The environment's is never used. */
  proxy?: string | undefined;
  /** The proxy's `USER:PASSWORD`. Asked at each new connection. */
  proxyLogin?: (() => string | undefined) | undefined;
  hub?: HubOptions | undefined;
  dial?: Dialer | undefined;
  stallMs?: number | undefined;
}

/** Speaks the OCI distribution API. Each call fails with a DeliveryError, or with its signal's reason. */
export class RegistryClient {
  /** Hugging Face's hub, by the same connections, proxy and logins. */
  readonly hub: HubClient;
  readonly #api: RegistryApi;
  readonly #reader = new BlobReader();

  constructor(options: RegistryOptions = {}) {
    const { logins = () => undefined, proxy, proxyLogin, dial = createDialer(), stallMs = STALL_MS } = options;
    const route = { dial, proxy: proxy ? { url: parseProxy(proxy), login: proxyLogin } : undefined };
    const network = { connections: new Connections(route), stallMs };
    this.#api = new RegistryApi(network, logins);
    this.hub = new HubClient(new HubApi(network, logins, options.hub ?? {}));
  }

  /** For an entry of `delivery.repositories`, of either kind. */
  sourceNamed(name: string): Source | undefined {
    const [onHub, repository] = [parseHubRepository(name), parseRepository(name)];
    return onHub ? this.hub.source(onHub) : repository && this.source(repository);
  }

  source(repository: Repository): Source {
    return { name: repository.name, read: (blob, offset, signal) => this.#read(repository, blob, offset, signal) };
  }

  /** A manifest's exact text, by its tag or `sha256:HEX`. Fails with `NoManifest` if the registry has none. */
  async manifest(repository: Repository, reference: string, signal: AbortSignal): Promise<string> {
    const path = manifestPath(reference);
    const get = (accept: string): Promise<Exchange> =>
      this.#api.call({ repository, path, access: 'pull', method: 'GET', headers: { accept }, signal });
    // A registry may choose a manifest by Accept, so the first request asks for just what Ollama does.
    let reply = await get(MANIFEST_TYPE);
    if (reply.status === 404) {
      reply.close();
      reply = await get(OTHER_TYPES);
    }
    if (reply.status === 404) throw await statusError(reply, `it has no manifest ${reference}`, 'NoManifest');
    if (reply.status !== 200) throw await statusError(reply);
    const bytes = await reply.whole(MAX_MANIFEST_BYTES);
    if (!bytes) throw reply.error('ManifestInvalid', 'sent a manifest of over 4 MiB');
    const text = bytes.toString();
    if (!isUtf8(bytes) || !parseObject(text)) throw reply.error('ManifestInvalid', 'sent a manifest that is not JSON');
    if (reference.includes(':') && reference !== `sha256:${digestOf(text)}`) {
      throw reply.error('ManifestInvalid', 'sent another manifest than the digest names');
    }
    return text;
  }

  /** Asks with the right to push, so that a login which lacks it fails before anything is downloaded. */
  async hasBlob(repository: Repository, { digest }: Descriptor, signal: AbortSignal): Promise<boolean> {
    const reply = await this.#push(repository, signal)({ method: 'HEAD', path: `blobs/sha256:${digest}` });
    return (await expectStatus(reply, 200, 404)).status === 200;
  }

  async openUpload(repository: Repository, signal: AbortSignal): Promise<UploadSession> {
    const push = this.#push(repository, signal);
    const opened = await expectStatus(await push({ method: 'POST', path: 'blobs/uploads/' }), 202);
    const { location, 'oci-chunk-min-length': least } = opened.headers;
    const minChunkBytes = Number(least) || 0;
    return new UploadSession(push, destinationOf(opened, 'its upload', location), { minChunkBytes });
  }

  /** Resumes only on the registry's own origin, since no reply of the registry vouches for the URL now. */
  resumeUpload(repository: Repository, place: UploadPlace, signal: AbortSignal): UploadSession | undefined {
    const url = new URL(place.url);
    if (url.origin !== locate(repository).origin) return undefined;
    return new UploadSession(this.#push(repository, signal), { url, mayBeLoopback: true }, place);
  }

  /** Uploads a blob in one request. An error of `bytes` is passed on as it is, and the registry keeps no blob. */
  async pushBlob(
    repository: Repository,
    blob: Descriptor,
    bytes: AsyncIterable<Buffer>,
    signal: AbortSignal,
  ): Promise<void> {
    await (await this.openUpload(repository, signal)).finish(blob, bytes);
  }

  async pushManifest(repository: Repository, tag: string, text: string, signal: AbortSignal): Promise<void> {
    // Docker's format must name its type, and OCI's may leave it out.
    const type = parseObject(text)?.mediaType === MANIFEST_TYPE ? MANIFEST_TYPE : OCI_MANIFEST_TYPE;
    const request = { method: 'PUT', path: manifestPath(tag), headers: { 'content-type': type }, body: text };
    const reply = await expectStatus(await this.#push(repository, signal)(request), 201);
    const stored = reply.headers['docker-content-digest'];
    if (typeof stored === 'string' && stored.startsWith('sha256:') && stored !== `sha256:${digestOf(text)}`) {
      throw reply.error('ManifestRewritten', 'stored the manifest under another digest');
    }
  }

  async removeManifest(repository: Repository, reference: string, signal: AbortSignal): Promise<void> {
    await expectStatus(await this.#push(repository, signal)({ method: 'DELETE', path: manifestPath(reference) }), 202);
  }

  #push(repository: Repository, signal: AbortSignal): Push {
    return (call) => this.#api.call({ ...call, repository, access: 'pull,push', signal });
  }

  #read(repository: Repository, { digest, size }: Descriptor, start: number, signal: AbortSignal) {
    const path = `blobs/sha256:${digest}`;
    return this.#reader.read(repository.origin, { size, start }, (headers) =>
      this.#api.call({ repository, path, access: 'pull', method: 'GET', headers, signal }),
    );
  }
}

function manifestPath(reference: string): string {
  if (REFERENCE.test(reference)) return `manifests/${reference}`;
  throw new DeliveryError('NoManifest', `${quoted(reference)} is not a tag or a digest`);
}
