import { isDeepStrictEqual } from 'node:util';
import { MANAGER } from '../../core/pod/labels.ts';
import { messageOf } from '../../core/util/errors.ts';
import type { Logger } from '../../core/util/log.ts';
import { API_VERSION, type Kind } from '../../crds/src/kinds.ts';
import { type Api, hasStatus, namespaceIsGone, patch } from '../kube/api.ts';
import { toApiJson } from '../kube/json.ts';
import { resourcePath, type Stored } from '../kube/objects.ts';
import { keyOf } from '../kube/store.ts';
import { eventsBetween, type Status, type StatusEvent } from './events.ts';

export interface WriterContext {
  api: Api;
  log: Logger;
}

/** Writes a status if it differs from the stored one, and then raises an Event for each change in it. */
export async function writeStatus(
  context: WriterContext,
  kind: Kind,
  resource: Stored<Status>,
  status: Status,
): Promise<void> {
  // As the server would store it: without the undefined fields.
  if (isDeepStrictEqual(resource.status, JSON.parse(toApiJson(status)))) return;
  const { name, namespace, resourceVersion } = resource.metadata;
  try {
    await patch(context.api, 'json', `${resourcePath(kind, namespace)}/${name}/status`, [
      // The version makes the server refuse a write from a stale cache, which would repeat an Event.
      { op: 'replace', path: '/metadata/resourceVersion', value: resourceVersion },
      { op: 'add', path: '/status', value: status },
    ]);
  } catch (error) {
    // The object has moved on, and the watch will bring it back to the queue.
    if (hasStatus(error, 404, 409)) return;
    throw error;
  }
  for (const event of eventsBetween(resource.status, status)) await raise(context, kind, resource, event);
}

/** Best effort, as Events are everywhere: the status and the log hold the same facts. */
async function raise(
  { api, log }: WriterContext,
  { kind }: Kind,
  resource: Stored<Status>,
  event: StatusEvent,
): Promise<void> {
  const { name, namespace, uid } = resource.metadata;
  const about = { kind, resource: keyOf(resource), reason: event.reason };
  log[event.type === 'Warning' ? 'warn' : 'info'](about, event.message);
  const now = new Date().toISOString();
  try {
    await api.call({
      method: 'POST',
      path: `/api/v1/namespaces/${namespace}/events`,
      body: {
        metadata: { generateName: `${name.slice(0, 56).replace(/[.-]+$/, '')}-` },
        involvedObject: { apiVersion: API_VERSION, kind, name, namespace, uid },
        ...event,
        source: { component: MANAGER },
        reportingComponent: MANAGER,
        firstTimestamp: now,
        lastTimestamp: now,
        count: 1,
      },
    });
  } catch (error) {
    if (!namespaceIsGone(error)) log.warn({ ...about, error: messageOf(error) }, 'cannot record an Event');
  }
}
