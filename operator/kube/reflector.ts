import { randomInt } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { V1ListMeta, V1Status } from '@kubernetes/client-node';
import { backoffDelay } from '../../core/util/backoff.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { type Api, ApiError, hasStatus, metadataOnly, retryAfterMs } from './api.ts';
import { keyOf, type Named, type Store } from './store.ts';

/** An API server that is starting may not know its CRDs yet. */
const CRD_GONE_MS = 120_000;
const BACKOFF = { firstMs: 250, maxMs: 10_000 };
/**
 * A watch gives no sign of having caught up, but the server sends what was missed at once. So it counts as caught up
 * after this long a silence, or after CATCH_UP_MS if it is never silent. One that ends sooner than this has failed.
 */
const SETTLE_MS = 250;
const CATCH_UP_MS = 2000;
/** A watch that is reopened within this time was never down. */
const REOPEN_MS = 2000;
/** How long past its `timeoutSeconds` a silent server is waited for. */
const GRACE_MS = 15_000;

export interface ListWatch<Wire, T> {
  path: string;
  selector?: { labelSelector?: string; fieldSelector?: string };
  /** Whether the objects' kind comes from a CRD, which may be missing. */
  custom?: boolean;
  metadataOnly?: boolean;
  /** Default 500. */
  pageSize?: number;
  /** Keeps the fields that are used. Nothing else is held, and nothing else counts as a change. */
  trim(object: Wire): T;
}

export interface ReflectorContext {
  /** How long a CRD is missing before its objects count as deleted. */
  crdGoneMs?: number | undefined;
  api: Api;
  log: Logger;
  signal: AbortSignal;
  /** Called on a change: true once the store is whole and its watch has caught up, false when it may be behind. */
  onSynced(synced: boolean): void;
}

type Versioned = Named & { metadata: { resourceVersion: string } };
type Page<Wire> = { metadata: V1ListMeta & { continue?: string }; items: (Wire & Named)[] | null };
type WatchEvent<Wire> =
  | { type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK'; object: Wire & Versioned }
  | { type: 'ERROR'; object: V1Status };

/**
 * Keeps a store equal to the cluster until the signal aborts. A watch that ends is resumed where it stopped, and
 * there is a new list only when the server cannot do that.
 */
export async function reflect<Wire, T extends Named>(
  source: ListWatch<Wire, T>,
  store: Store<T>,
  { api, log, signal, onSynced, crdGoneMs = CRD_GONE_MS }: ReflectorContext,
): Promise<void> {
  const { path, selector, pageSize = 500 } = source;
  const plural = path.split('/').at(-1);
  /** Where to resume. Undefined calls for a list. */
  let version: string | undefined;
  let listed = false;
  let synced = false;
  let failures = 0;
  let missingSince: number | undefined;

  const pause = (ms: number) => sleep(ms, undefined, { signal }).catch(() => {});

  function setSynced(value: boolean): void {
    if (synced === value) return;
    synced = value;
    onSynced(value);
  }

  function report(key: string, error: unknown): void {
    log.error({ path, key, error: messageOf(error) }, `cannot handle one of the ${plural}; going on with the rest`);
  }

  /** An object that cannot be read counts as absent, so that its last version does not stay in force. */
  function trim(object: Wire & Named): T | undefined {
    try {
      return source.trim(object);
    } catch (error) {
      report(keyOf(object), error);
      return undefined;
    }
  }

  async function readPage(token: string | undefined): Promise<Page<Wire>> {
    const accept = source.metadataOnly ? metadataOnly('PartialObjectMetadataList') : undefined;
    const query = { ...selector, limit: pageSize, continue: token };
    for (;;) {
      try {
        return await api.call<Page<Wire>>({ method: 'GET', path, query, accept, signal });
      } catch (error) {
        if (!hasStatus(error, 429)) throw error;
        log.warn({ path, error: messageOf(error) }, `the list of ${plural} is throttled; retrying the page`);
        await pause(error.retryAfterMs);
      }
    }
  }

  async function list(): Promise<void> {
    const objects: T[] = [];
    let page: Page<Wire> | undefined;
    do {
      page = await readPage(page?.metadata.continue);
      objects.push(...(page.items ?? []).flatMap((item) => trim(item) ?? []));
    } while (page.metadata.continue);
    store.replaceAll(objects, report);
    version = page.metadata.resourceVersion;
    missingSince = undefined;
    listed = true;
  }

  /** A proxy that has lost its API server may answer 404 too, but then to everything. */
  async function lacksCrd(error: unknown): Promise<boolean> {
    if (!source.custom || !hasStatus(error, 404)) return false;
    return api.call({ method: 'GET', path: '/api/v1/namespaces', query: { limit: 1 }, signal }).then(
      () => true,
      () => false,
    );
  }

  function open(): Promise<AsyncIterable<WatchEvent<Wire>>> {
    // Under the minute after which load balancers drop a quiet connection.
    const timeoutSeconds = randomInt(40, 55);
    const late = setTimeout(setSynced, REOPEN_MS, false);
    return api
      .stream<WatchEvent<Wire>>({
        method: 'GET',
        path,
        query: { ...selector, watch: true, allowWatchBookmarks: true, resourceVersion: version, timeoutSeconds },
        accept: source.metadataOnly ? metadataOnly('PartialObjectMetadata') : undefined,
        timeoutMs: timeoutSeconds * 1000 + GRACE_MS,
        signal,
      })
      .finally(() => clearTimeout(late));
  }

  function apply({ type, object }: WatchEvent<Wire>): void {
    if (type === 'ERROR') throw new ApiError(object.code ?? 500, object);
    version = object.metadata.resourceVersion;
    if (type === 'BOOKMARK') return;
    const trimmed = trim(object);
    try {
      store.set(keyOf(trimmed ?? object), type === 'DELETED' ? undefined : trimmed);
    } catch (error) {
      report(keyOf(object), error);
    }
  }

  async function watch(): Promise<void> {
    const events = await open();
    const openedAt = performance.now();
    const ageMs = () => performance.now() - openedAt;
    const settling = setTimeout(setSynced, SETTLE_MS, true);
    try {
      for await (const event of events) {
        apply(event);
        if (!synced && ageMs() < CATCH_UP_MS) settling.refresh();
      }
    } catch (error) {
      // Resuming would only meet the same event again.
      const stuck = error instanceof SyntaxError || (error instanceof ApiError && error.status !== 429);
      if (stuck) version = undefined;
      if (synced) failures = 0;
      if (stuck || error instanceof ApiError || ageMs() < SETTLE_MS) throw error;
    } finally {
      clearTimeout(settling);
    }
    if (ageMs() < SETTLE_MS) throw new Error('the API server ended the watch at once');
    failures = 0;
  }

  while (!signal.aborted) {
    try {
      if (version === undefined) await list();
      await watch();
    } catch (error) {
      if (signal.aborted) return;
      if (hasStatus(error, 404, 410, 504)) version = undefined;
      missingSince = (await lacksCrd(error)) ? (missingSince ?? performance.now()) : undefined;
      // A CRD goes only after its objects, whether or not the watch saw them go.
      if (missingSince !== undefined && performance.now() - missingSince >= crdGoneMs) {
        store.replaceAll([], report);
        listed = true;
      }
      setSynced(hasStatus(error, 404) && listed && store.size === 0);
      failures++;
      const level = hasStatus(error, 410) ? 'debug' : 'warn';
      log[level]({ path, failures, error: messageOf(error) }, `cannot watch ${plural}${advice(error)}`);
      await pause(Math.max(backoffDelay(failures, BACKOFF), retryAfterMs(error)));
    }
  }
}

function advice(error: unknown): string {
  if (hasStatus(error, 404)) return ": the CRD is not installed ('kubectl apply -f crds/'); retrying";
  if (hasStatus(error, 403)) return ": the operator's account needs list and watch on them, cluster-wide; retrying";
  if (hasStatus(error, 401)) return ': the credentials were refused; retrying';
  return '; retrying';
}
