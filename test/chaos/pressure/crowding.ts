// Loads by which one caller could take what all share: connections, memory, the store of batches and the queue.
import { once } from 'node:events';
import { connect } from 'node:net';
import { MAX_CONNECTIONS } from '../../../gate/callers/limits.ts';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { inParallel } from '../../support/sidecar.ts';
import { clientFor, timed } from '../client.ts';
import { PARALLEL } from '../stub.ts';
import { startSubject } from '../subject.ts';
import { hello } from './bodies.ts';
import { openStream } from './readers.ts';
import { deliver, firstOutcome, HUNG_MS, several, skim } from './send.ts';

const BATCH = '/api/v1/batch';
const QUEUE_DEPTH = 'modelpin_queue_depth';
const FLOOD = { connections: 3000, addresses: 8 };
/** Of the subject's processor time during one small request. A cost that is not linear takes several times this. */
const MAX_STALL_MS = 2000;

const dial = ({ port }, localAddress) => connect({ host: '127.0.0.1', port, localAddress }).on('error', () => {});
const closing = (socket) => new Promise((resolve) => socket.once('close', resolve));
const allowing = (allowed, results) => results.map((result) => ({ ...result, allowed }));

/** Nothing is read until others have been served. The last request asks for the connection to be closed. */
async function pipelineLists(client, served, connections, count) {
  const requests = client.head('GET /api/tags').repeat(count - 1) + client.head('GET /api/tags', 'Connection: close');
  const sockets = Array.from({ length: connections }, () => dial(client).pause());
  const closed = sockets.map(closing);
  await Promise.all(sockets.map((socket) => new Promise((resolve) => socket.write(requests, resolve))));
  await served();
  return several(sockets.length, async (at) => {
    const chunks = [];
    sockets[at].on('data', (chunk) => chunks.push(chunk)).resume();
    await closed[at];
    const answers =
      Buffer.concat(chunks)
        .toString('latin1')
        .split(/HTTP\/1\.1 (?:200|429) /).length - 1;
    return { outcome: answers === count ? 'ok' : 'lost' };
  });
}

function pipelines(name, long, clientOf) {
  return {
    name: `50 connections that pipeline lists and read nothing${name}`,
    allowed: ['ok'],
    run: async (lab) => [
      ...allowing(['lost'], await pipelineLists(clientOf(lab), lab.served, 50, 1400)),
      // As many as may be sent ahead.
      ...(await pipelineLists(clientOf(lab), lab.served, long ? 50 : 5, 32)),
    ],
  };
}

/** Half send nothing, and half stop within their headers. */
async function floodConnections({ stranger, served }) {
  const sockets = [];
  await inParallel(FLOOD.connections, 100, async (at) => {
    const socket = dial(stranger, `127.0.0.${2 + (at % FLOOD.addresses)}`).resume();
    sockets.push(socket);
    if (at % 16 < 8) socket.write('POST /api/chat HTTP/1.1\r\nHost: localhost\r\nX-Half: ');
    await once(socket, 'connect').catch(() => {});
  });
  const isBounded = () => sockets.filter(({ closed }) => !closed).length <= MAX_CONNECTIONS.app;
  const result = await timed(async () => {
    // Those in the kernel's backlog are not the subject's yet. A later connection's answer shows that none is left there.
    const last = dial(stranger);
    sockets.push(last);
    last.write(stranger.head('GET /api/version'));
    await firstOutcome(last);
    // Well before the 30 s after which the headers' own deadline would close them.
    const bounded = await waitFor('connections to be closed', isBounded, 15_000).catch(() => false);
    await served();
    return { outcome: bounded ? 'ok' : 'more connections than the bound' };
  }, HUNG_MS);
  for (const socket of sockets) socket.destroy();
  return [result];
}

/** Each number is charged for, so that this would take nearly the whole budget for as long as its answer lasts. */
function millionNumbers({ client, served }) {
  const body = Buffer.from(`{"model":"batched","prompt":"hi","context":[${'1,'.repeat(1_100_000)}1]}`);
  return several(1, async () => {
    const response = (await client.open('/api/generate', body)).on('error', () => {});
    await served();
    response.destroy();
    return { outcome: response.headers['modelpin-error'] ?? 'ok' };
  });
}

/** Together they declare the whole budget, each as much as a small request may. */
async function sendHeadsOnly({ client, served }) {
  const sockets = Array.from({ length: 320 }, () => dial(client));
  for (const socket of sockets) socket.write(client.head('POST /api/chat', `Content-Length: ${256 * 1024}`));
  const outcomes = sockets.map(firstOutcome);
  const over = Promise.any(outcomes).then(served, served);
  const results = await several(sockets.length, async (at) => ({
    outcome: await Promise.race([outcomes[at], over.then(() => 'held')]),
  }));
  for (const socket of sockets) socket.destroy();
  return results;
}

function batchOf(model, count, max_tokens) {
  const messages = [{ role: 'user', content: 'hi' }];
  return Buffer.from(
    JSON.stringify({ model, items: Array.from({ length: count }, (_, id) => ({ id, messages, max_tokens })) }),
  );
}

/** Submits up to `most` batches that never finish, until one is refused. At a gate, another caller's must still fit. */
async function fillStore({ client, second, served, isGate }, body, most) {
  const results = [];
  let refused = false;
  await inParallel(most, 16, async () => {
    if (refused) return;
    const result = await timed(async () => {
      const { code, headers } = await client.call(BATCH, body, { headers: { prefer: 'respond-async' } });
      return { outcome: code ?? 'ok', location: headers.location };
    }, HUNG_MS);
    refused ||= result.outcome !== 'ok';
    results.push(result);
  });
  await served();
  const others = await several(isGate ? 1 : 0, () => deliver(second, BATCH, batchOf('tiny', 100, 8192)));
  const kept = results.filter(({ location }) => location);
  // A crowded gate may refuse this too, and what stayed would count as left over.
  const remove = async (at) =>
    (await client.call(kept[at].location, new Uint8Array(), { method: 'DELETE' })).code !== 'busy';
  await inParallel(
    kept.length,
    16,
    async (at) => (await remove(at).catch(() => false)) || waitFor('a batch to be deleted', () => remove(at), HUNG_MS),
  );
  return [...results, ...allowing(['ok'], others)];
}

const holdSlots = (client, model) => several(PARALLEL, (at) => openStream(client, model, at, 'as waiting'));

function freeSlots(holders) {
  for (const { response } of holders) response?.destroy();
}

/** Another caller holds both models' slots until all wait. */
async function queueInBackground({ client, second, subject, served }) {
  const [holders, answers] = [[], []];
  let ended = 0;
  const ask = async (model) => {
    const headers = { 'modelpin-priority': 'background' };
    return { outcome: await skim(client, await client.open('/api/chat', hello('/api/chat', model), { headers })) };
  };
  for (const model of ['left', 'right']) {
    // Until a model has answered once, a gate holds back one that would evict it for half the queue's timeout.
    holders.push(...(await several(1, () => deliver(second, '/api/chat', hello('/api/chat', model)))));
    holders.push(...(await holdSlots(second, model)));
    answers.push(several(500, () => ask(model).finally(() => ended++)));
    const allWait = async () => (await subject.gauge(QUEUE_DEPTH)) + ended >= 500 * answers.length;
    await waitFor('the requests to wait', allWait, HUNG_MS);
  }
  await served();
  freeSlots(holders);
  return [...holders, ...(await Promise.all(answers)).flat()];
}

/** A batch's items have all of a sidecar's slots and wait at the gate, when the same pod chats. */
async function chatBehindBatch({ client, second, subject, dist }) {
  const backends = { gate: { url: `http://127.0.0.1:${subject.port}`, concurrency: 2, auth: { type: 'Bearer' } } };
  const sidecar = await startSubject(dist, { backends, model: { model: 'shared' } }, client.key);
  const pod = clientFor(sidecar);
  const holders = await holdSlots(second, 'shared');
  const underWay = async () => (await sidecar.gauge('modelpin_slots_in_use')) + (await sidecar.gauge(QUEUE_DEPTH));

  const batch = several(1, () => deliver(pod, BATCH, batchOf('shared', 8)));
  await waitFor('the items to wait at the gate', async () => (await subject.gauge(QUEUE_DEPTH)) >= 2);
  let answered = false;
  const chat = several(1, () =>
    deliver(pod, '/api/chat', hello('/api/chat', 'shared')).finally(() => {
      answered = true;
    }),
  );
  await waitFor('the chat to wait', async () => answered || (await underWay()) > 2);
  freeSlots(holders);
  const results = [...holders, ...(await chat), ...(await batch)];
  pod.close();
  await sidecar.stop();
  return results;
}

/** Those that are `alone` count the queue's waiters exactly, and so are in no combination. */
export function crowdingLoads({ long, isGate }) {
  // A sidecar has one caller, who may have all of it.
  const overHalf = [isGate ? 'body_too_large' : 'ok'];
  return [
    pipelines(isGate ? ', with no key' : '', long, ({ stranger }) => stranger),
    isGate && pipelines(', with a key', long, ({ client }) => client),
    isGate && { name: '3,000 idle and half-sent connections', allowed: ['ok'], run: floodConnections },
    { name: 'a list of a million numbers', allowed: overHalf, run: millionNumbers },
    isGate && { name: '320 heads with no body', allowed: ['held', 'busy', 'invalid_request'], run: sendHeadsOnly },
    {
      name: 'a batch of 1,257 long answers',
      allowed: overHalf,
      run: (lab) => fillStore(lab, batchOf('batched', 1257, 8192), 1),
    },
    {
      name: 'thousands of batches of one item',
      allowed: ['ok', 'busy'],
      maxStallMs: MAX_STALL_MS,
      run: (lab) => fillStore(lab, batchOf('batched', 1, 1), long ? 80_000 : 2000),
    },
    {
      name: '1,000 background requests for two models',
      allowed: ['ok'],
      maxStallMs: MAX_STALL_MS,
      run: queueInBackground,
    },
    isGate && {
      name: "a sidecar's batch and chat before a busy gate",
      allowed: ['ok'],
      alone: true,
      run: chatBehindBatch,
    },
  ].filter(Boolean);
}
