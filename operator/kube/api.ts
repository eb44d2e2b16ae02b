import { setTimeout as sleep } from 'node:timers/promises';
import type { KubeConfig, V1Status } from '@kubernetes/client-node';
import type { Dispatcher } from 'undici';
import { MANAGER } from '../../core/pod/labels.ts';
import { formatDuration } from '../../core/util/duration.ts';
import { parseObject } from '../../core/util/json.ts';
import { LineSplitter } from '../../core/util/lines.ts';
import { clip } from '../../core/util/text.ts';
import manifest from '../../package.json' with { type: 'json' };
import { toApiJson } from './json.ts';
import { Transport } from './transport.ts';

const CALL_TIMEOUT_MS = 30_000;
/** How long a call waits out 429s by itself. Longer waits are its caller's, so that they hold no worker. */
const THROTTLE_BUDGET_MS = 3000;
const RETRY_AFTER = { minMs: 100, defaultMs: 1000, maxMs: 300_000 };
const PATCH_TYPES = { apply: 'apply-patch+yaml', merge: 'merge-patch+json', json: 'json-patch+json' };

export interface ApiRequest {
  method: 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
  path: string;
  query?: Record<string, string | number | boolean | undefined>;
  body?: object;
  contentType?: string;
  accept?: string | undefined;
  signal?: AbortSignal;
  /** For each attempt. Default 30 s. */
  timeoutMs?: number;
}

/** The API server, in plain JSON: the library's typed models drop the keys that they don't know. */
export interface Api {
  server: string;
  /** Briefly retries a 429, which means that nothing was done. */
  call<T>(request: ApiRequest): Promise<T>;
  /** Resolves once the server has accepted the request. The objects then follow, one for each line. */
  stream<T>(request: ApiRequest): Promise<AsyncIterable<T>>;
  close(): Promise<void>;
}

export class ApiError extends Error {
  readonly status: number;
  /** The reasons under `details.causes`, such as NamespaceTerminating. */
  readonly causes: (string | undefined)[];
  /** How long a 429 asked to be left alone. Otherwise 0. */
  readonly retryAfterMs: number;

  constructor(status: number, { message, details }: V1Status = {}, retryAfter?: string | string[]) {
    super(`the API server answered ${status}${message ? `: ${clip(message, 400)}` : ''}`);
    this.status = status;
    this.causes = details?.causes?.map(({ reason }) => reason) ?? [];
    const askedMs = Number(retryAfter ?? details?.retryAfterSeconds) * 1000;
    const { minMs, defaultMs, maxMs } = RETRY_AFTER;
    this.retryAfterMs =
      status === 429 ? Math.min(Math.max(Number.isNaN(askedMs) ? defaultMs : askedMs, minMs), maxMs) : 0;
  }
}

export function retryAfterMs(error: unknown): number {
  return error instanceof ApiError ? error.retryAfterMs : 0;
}

export function hasStatus(error: unknown, ...statuses: number[]): error is ApiError {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** Whether a write failed because its namespace is being deleted, or has been. */
export function namespaceIsGone(error: unknown): boolean {
  return hasStatus(error, 404) || (hasStatus(error, 403) && error.causes.includes('NamespaceTerminating'));
}

/** An Accept header that asks for metadata alone. */
export function metadataOnly(kind: 'PartialObjectMetadata' | 'PartialObjectMetadataList'): string {
  return `application/json;as=${kind};g=meta.k8s.io;v=v1`;
}

/** Lists only the objects' metadata, from the API server itself and not from a cache. */
export async function listMetadata<T>(api: Api, path: string, query: ApiRequest['query']): Promise<T[]> {
  const accept = metadataOnly('PartialObjectMetadataList');
  return (await api.call<{ items: T[] | null }>({ method: 'GET', path, query, accept })).items ?? [];
}

/** Patches an object as the operator's field manager. An apply takes over the fields that others own. */
export async function patch(api: Api, type: keyof typeof PATCH_TYPES, path: string, body: object): Promise<void> {
  const query = { fieldManager: MANAGER, force: type === 'apply' || undefined };
  const accept = metadataOnly('PartialObjectMetadata');
  await api.call({ method: 'PATCH', path, query, contentType: `application/${PATCH_TYPES[type]}`, accept, body });
}

export function createApi(config: KubeConfig): Api {
  const server = config.getCurrentCluster()?.server ?? '';
  const { origin, pathname } = new URL(server);
  const transport = new Transport(config);

  async function send(request: ApiRequest): Promise<Dispatcher.ResponseData['body']> {
    const { method, path, query = {}, signal, timeoutMs = CALL_TIMEOUT_MS } = request;
    const { dispatcher, headers } = await transport.connection();
    const deadline = new AbortController();
    const timer = setTimeout(
      () => deadline.abort(new Error(`no answer within ${formatDuration(timeoutMs)}`)),
      timeoutMs,
    );
    try {
      const response = await dispatcher.request({
        origin,
        method,
        path: pathname.replace(/\/$/, '') + path,
        query: Object.fromEntries(Object.entries(query).filter(([, value]) => value !== undefined)),
        headers: {
          ...headers,
          accept: request.accept ?? 'application/json',
          'content-type': request.body && (request.contentType ?? 'application/json'),
          'user-agent': `modelpin/${manifest.version}`,
        },
        body: request.body && toApiJson(request.body),
        signal: signal ? AbortSignal.any([signal, deadline.signal]) : deadline.signal,
      });
      const { statusCode, body, headers: answered } = response;
      if (statusCode >= 300) throw new ApiError(statusCode, parseObject(await body.text()), answered['retry-after']);
      return body.once('close', () => clearTimeout(timer));
    } catch (error) {
      clearTimeout(timer);
      throw error;
    }
  }

  async function call<T>(request: ApiRequest): Promise<T> {
    for (let waitedMs = 0; ; ) {
      try {
        return (await (await send(request)).json()) as T;
      } catch (error) {
        waitedMs += retryAfterMs(error);
        if (!hasStatus(error, 429) || waitedMs > THROTTLE_BUDGET_MS) throw error;
        await sleep(error.retryAfterMs, undefined, { signal: request.signal });
      }
    }
  }

  return {
    server,
    call,
    stream: async (request) => jsonLines(await send(request)),
    close: () => transport.close(),
  };
}

async function* jsonLines<T>(body: AsyncIterable<Buffer>): AsyncIterable<T> {
  const lines = new LineSplitter();
  for await (const chunk of body) for (const line of lines.push(chunk)) yield JSON.parse(line);
}
