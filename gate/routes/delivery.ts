// What peers, the operator and `modelpin pin --lock` ask of a gate.

import { open } from 'node:fs/promises';
import { isLock } from '../../core/llama/lock.ts';
import { HEX_DIGEST } from '../../core/registry/digest.ts';
import { digestOf, MANIFEST_TYPE, OCI_MANIFEST_TYPE } from '../../core/registry/manifest.ts';
import { BLOBS_PATH, DELIVERY_PATH, type DeliveryReport, MANIFESTS_PATH } from '../../core/table/delivery.ts';
import { blobKey } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { collectAsBytesPass } from '../../core/util/garbage.ts';
import { quoted } from '../../core/util/text.ts';
import { invalid, ProxyError } from '../../proxy/errors.ts';
import type { Handler, HttpApi } from '../../proxy/listeners/http/api.ts';
import type { Exchange } from '../../proxy/listeners/http/exchange.ts';
import type { Route, RouteTable } from '../../proxy/routing/route-table.ts';
import { describeStuck } from '../../proxy/runners/recoveries.ts';
import { allowsPin, hasModelLimit, notAllowed } from '../callers/allowed-models.ts';
import { callerOf, type GateCaller } from '../callers/caller.ts';
import { checkName } from '../ollama/decide.ts';
import { checkAllowed, checkConsumer } from '../ollama/pass.ts';
import { isConsumerOf, isPinned, passes } from '../resolve.ts';
import type { GatedServer } from '../server.ts';

/** Each takes a share of the disk that the server loads its own models from. */
const MAX_SENDING = { all: 16, caller: 8 };
const READ_BYTES = 256 * 1024;
const NEEDS_KEY = 'the report names every model, so it needs a key';
const BLOB_NAME = new RegExp(`^sha256:(${HEX_DIGEST})$`);

export function deliveryRoutes(server: GatedServer): HttpApi['routes'] {
  return {
    [`GET ${DELIVERY_PATH}`]: async (exchange) => exchange.sendWithinBudget(await report(exchange, server)),
    [`GET ${BLOBS_PATH}/*`]: sendBlob(server),
    [`GET ${MANIFESTS_PATH}/*`]: (exchange, params) => sendManifest(exchange, String(params['*']), server),
  };
}

async function report({ state: { loaded, runners }, context }: Exchange, server: GatedServer): Promise<DeliveryReport> {
  const caller = callerOf(context);
  if (loaded?.spec.gate?.callers === 'Authenticated' && caller.namespace !== undefined) {
    throw new ProxyError('forbidden', NEEDS_KEY);
  }
  if (loaded && hasModelLimit(loaded, caller.name)) {
    // The operator shows its token only after a 401.
    if (caller.anonymous) throw new ProxyError('unauthorized', NEEDS_KEY);
    throw notAllowed(loaded, caller.name, 'read the report, which names every model');
  }
  const stuck = [...runners.recoveries.stuck].map(describeStuck);
  return { ...(await server.report(loaded)), stuck: stuck.length > 0 ? stuck : undefined };
}

function sendBlob(server: GatedServer): Handler {
  const sending: string[] = [];
  return async (exchange, params) => {
    const name = String(params['*']);
    const digest = BLOB_NAME.exec(name)?.[1];
    if (!digest) throw invalid(`${quoted(name)} is not sha256: and 64 hex digits`);
    checkMayHave(exchange, digest);
    const blob = server.blob(digest);
    if (!blob) throw noBlob();
    const { range } = exchange.request.headers;
    const start = range === undefined ? 0 : Number(/^bytes=(\d+)-$/.exec(range)?.[1]);
    const { path, size } = blob;
    if (!(start < size)) throw invalid(`Range: must be bytes=N-, with N below ${size}`);
    const { name: caller } = callerOf(exchange.context);
    if (sending.length >= MAX_SENDING.all || sending.filter((each) => each === caller).length >= MAX_SENDING.caller) {
      throw new ProxyError('busy', `${sending.length} blobs are being sent already`);
    }

    sending.push(caller);
    try {
      const file = await open(path).catch(() => Promise.reject(noBlob()));
      const partial = range && { 'Content-Range': `bytes ${start}-${size - 1}/${size}` };
      const headers = { 'Content-Type': 'application/octet-stream', 'Content-Length': size - start, ...partial };
      const bytes = file.createReadStream({ start, end: size - 1, highWaterMark: READ_BYTES });
      const passed = collectAsBytesPass();
      // Paused first, or the listener would set it flowing before it is piped.
      bytes.pause().on('data', (chunk) => passed(chunk.length));
      await exchange.reply.pipe(range ? 206 : 200, headers, bytes);
    } finally {
      sending.splice(sending.indexOf(caller), 1);
    }
  };
}

/** To ask a model is not to own its weights, so in a cluster nobody has them anonymously, whatever `callers` says. */
function checkMayHave(exchange: Exchange, digest: string): void {
  const { table } = exchange.state;
  const caller = callerOf(exchange.context);
  if (caller.anonymous && table.spec.gate?.consumers) {
    throw new ProxyError('unauthorized', "a blob needs a key, or a pod's token");
  }
  const isLimited = hasModelLimit(table, caller.name);
  if (!isLimited && isNeighbour(table, caller) && table.spec.gate?.lends?.includes(blobKey(digest))) return;
  const pins = table.routes.filter((route) => hasBlob(route, digest) && allowsPin(table, caller.name, route));
  if (pins.length === 0) throw isLimited ? notAllowed(table, caller.name, 'have this blob') : noBlob();
  if (!pins.some((route) => isConsumerOf(table, route, caller.namespace))) {
    throw new ProxyError('forbidden', `namespace ${caller.namespace} is not among the consumers of this model`);
  }
}

/** In a cluster, a pod of the gate's own namespace, which every pin there reaches. Elsewhere, the holder of a key. */
function isNeighbour(table: RouteTable, caller: GateCaller): boolean {
  if (caller.anonymous) return false;
  return (
    !table.spec.gate?.consumers || (caller.namespace !== undefined && caller.namespace === table.spec.gate.namespace)
  );
}

function hasBlob({ model: { delivery, targets } }: Route, digest: string): boolean {
  const isAccepted = (text: string) => targets.some(({ digests }) => digests?.includes(digestOf(text)));
  return Boolean(delivery?.manifests.some((text) => text.includes(`"sha256:${digest}"`) && isAccepted(text)));
}

function noBlob(): ProxyError {
  return new ProxyError('not_found', 'no delivered pin here has this blob, whole');
}

async function sendManifest(exchange: Exchange, name: string, server: GatedServer): Promise<void> {
  const { state, context } = exchange;
  const unpinned = passes(state.table) && !isPinned(state.table, name);
  if (unpinned) {
    checkConsumer(exchange);
    checkName('model', name);
    checkAllowed(exchange, name);
  }
  const onServer = unpinned ? [name] : context.resolve(name).targets.map(({ spec }) => spec.model);
  const model = onServer.find((each) => canonicalName(each) === canonicalName(name)) ?? onServer[0] ?? name;
  const manifest = await server.manifest(model);
  if (!manifest) throw new ProxyError('not_found', `this gate cannot read the manifest of ${quoted(name)}`);
  exchange.sendWithinBudget(manifest, isLock(manifest) ? OCI_MANIFEST_TYPE : MANIFEST_TYPE);
}
