// Loads that differ in how the subject's output is read: not at all, not to its end, or as fast as it comes.
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { inParallel } from '../../support/sidecar.ts';
import { timed } from '../client.ts';
import { COPIES, PARALLEL } from '../stub.ts';
import { hello, STREAMING, streamed } from './bodies.ts';
import { deliver, firstOutcome, HUNG_MS, several, skim } from './send.ts';

const DROPPED_LINES = 'modelpin_log_lines_dropped_total';

/** Takes a stream's first bytes and no more. */
export async function openStream(client, model, at, prompt) {
  const entrance = STREAMING[at % STREAMING.length];
  const response = await client.open(entrance, streamed(entrance, model, prompt));
  return { response, outcome: response.on('error', () => {}).headers['modelpin-error'] ?? 'ok' };
}

/** For `flooded` of the thousand, the backend goes on until every buffer is full. */
export async function stalledStreams({ client, stub, isGate }, flooded) {
  const results = [];
  for (let opened = 0; opened < 1000; opened += 20) {
    const model = opened < flooded ? 'flooding' : 'waiting';
    const nameAt = (at) => (isGate ? `${model}-${(opened + at) % COPIES}` : model);
    results.push(...(await several(20, (at) => openStream(client, nameAt(at), at))));
    for (let floods, looks = 0; model === 'flooding' && floods !== stub.floods() && looks < 100; looks++) {
      floods = stub.floods();
      await sleep(100);
    }
  }
  await sleep(1500);
  return results;
}

/** Every slot goes to a client that reads nothing. Others must get their turn, and no stream may seem to end well. */
export async function hogSlots({ client }) {
  const hogs = await several(PARALLEL, (at) => openStream(client, 'hogging', at));
  const others = await several(PARALLEL, () => deliver(client, '/api/chat', hello('/api/chat', 'hogging', 'as tiny')));
  const ends = await several(PARALLEL, async (at) => {
    if (hogs[at].outcome !== 'ok') return hogs[at];
    // One that is dropped for its memory is reset, since an error frame would wait behind all that it has not read.
    const end = await skim(client, hogs[at].response).catch(() => 'client_stalled');
    // One that was not needed for the others' turn reads on, to the limit on answers or, where it is kept, on memory.
    const outcomes = {
      client_stalled: 'dropped',
      answer_too_large: 'ok',
      busy: 'ok',
      ok: 'a cut stream with no error',
    };
    return { outcome: outcomes[end] ?? end };
  });
  return [...others, ...ends];
}

/** The backend's tokens are always ready, and the clients take them at once. */
export function fullSpeed({ client }, ms) {
  return several(16, async (at) => {
    const { response, outcome } = await openStream(client, 'lengthy', at);
    const end = await Promise.race([skim(client, response), sleep(ms, outcome)]);
    response.destroy();
    return { outcome: end };
  });
}

/** Half send more ahead than is kept, and are cut off. Whatever any of them held shows among the leftovers. */
export function abandonPipelines({ client }) {
  return several(20, async (at) => {
    const isLarge = at % 2 === 1;
    const body = JSON.stringify(streamed('/api/chat', 'pipelined', 'word '.repeat(isLarge ? 20_000 : 500)));
    const request = client.head('POST /api/chat', `Content-Length: ${body.length}`) + body;
    const socket = connect(client.port, '127.0.0.1').on('error', () => {});
    socket.write(request.repeat(8));
    const outcome = await firstOutcome(socket).catch(() => 'lost');
    // The first answer may begin before the second request is read.
    if (isLarge && outcome === 'ok' && !socket.closed)
      await new Promise((resolve) => socket.resume().once('close', resolve));
    socket.destroy();
    return isLarge ? { outcome: outcome === 'ok' ? 'lost' : outcome, allowed: ['lost'] } : { outcome };
  });
}

/** Sends requests until the pipe and the subject's own backlog are full, which the count of dropped lines shows. */
export async function unreadStdout({ client, subject }) {
  const before = await subject.gauge(DROPPED_LINES);
  subject.stdout.pause();
  const result = await timed(async () => {
    for (let round = 0; round < 40; round++) {
      // A refusal is the cheapest line to come by.
      await inParallel(500, 50, () => client.call('/api/chat', hello('/api/chat', 'absent'.repeat(30))));
      await subject.admin('/livez');
      if ((await subject.gauge(DROPPED_LINES)) > before) return { outcome: 'ok' };
    }
    return { outcome: 'no line was counted as dropped' };
  }, HUNG_MS);
  subject.stdout.resume();
  return [result];
}
