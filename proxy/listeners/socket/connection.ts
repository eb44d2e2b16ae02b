import type { Socket } from 'node:net';
import { BytePieces } from '../../../core/util/pieces.ts';
import { settledWithin } from '../../../core/util/wait.ts';
import { ClientGone, invalid, ProxyError } from '../../errors.ts';
import { type ProxyState, RequestContext } from '../../pipeline/context.ts';
import { MemoryReservation } from '../../pipeline/memory.ts';
import { BODY_SILENCE_MS, BODY_TIMEOUT_MS } from '../http/body.ts';
import { FLUSH_MS } from '../http/reply.ts';

const NEWLINE = 0x0a;
const PRESENCE_MS = 250;

/** What the lines on a socket mean. */
export interface LineProtocol {
  answer(context: RequestContext, line: Buffer): Promise<string>;
  failure(error: ProxyError): string;
}

/** A request's bytes, or why they were not kept. */
type Line = Buffer | ProxyError;

/** Answers a connection's lines one at a time, in order. It reads no further while one is being answered. */
export async function serveLines(socket: Socket, state: ProxyState, protocol: LineProtocol): Promise<void> {
  const memory = new MemoryReservation(state.memory);
  socket.on('error', () => socket.destroy());
  try {
    for await (const line of linesOf(socket, state.limits.bodyBytes, memory, protocol))
      await respond(socket, line, state, protocol);
    socket.end();
  } catch {
    socket.destroy();
  } finally {
    memory.release();
  }
}

async function respond(socket: Socket, line: Line, state: ProxyState, protocol: LineProtocol): Promise<void> {
  if (socket.destroyed) throw new ClientGone();
  const context = new RequestContext(state);
  const leave = () => context.abort(new ClientGone());
  const untrack = state.track(context);
  // A client may close its sending side and still wait, as `nc` does. Only a write shows that it has really gone.
  const presence = setInterval(() => socket.write(''), PRESENCE_MS);
  socket.once('close', leave);
  try {
    const work = async () => {
      if (line instanceof ProxyError) throw line;
      return protocol.answer(context, line);
    };
    const reply = await context.run('socket', work, protocol.failure);
    clearInterval(presence);
    context.memory.unsent = reply?.length ?? 0;
    if (reply === undefined) return;
    const written = new Promise((resolve) => socket.write(`${reply}\n`, resolve));
    if (!(await settledWithin(written, FLUSH_MS))) socket.destroy();
  } finally {
    context.memory.release();
    socket.off('close', leave);
    untrack();
  }
}

/** A line over a limit is reported at once and then skipped to its end, so the connection stays in step. */
async function* linesOf(
  socket: Socket,
  maxBytes: number,
  memory: MemoryReservation,
  protocol: LineProtocol,
): AsyncIterable<Line> {
  let pieces = new BytePieces() as BytePieces | 'skipping';
  let giveUpAt = 0;
  let timer: NodeJS.Timeout | undefined;

  function* finish(): Iterable<Line> {
    const line = pieces === 'skipping' ? undefined : pieces.take();
    pieces = new BytePieces();
    if (line?.some((byte) => byte > 0x20)) yield line;
    memory.release();
  }

  function* keep(piece: Buffer): Iterable<Line> {
    if (pieces === 'skipping') return;
    try {
      if (pieces.length === 0) giveUpAt = performance.now() + BODY_TIMEOUT_MS;
      const bytes = pieces.length + piece.length;
      if (bytes > maxBytes) throw new ProxyError('body_too_large', `the line is over the limit of ${maxBytes} bytes`);
      memory.take(piece.length);
      pieces.add(piece);
    } catch (error) {
      pieces = 'skipping';
      memory.release();
      yield error as ProxyError;
    }
  }

  /** Half a line holds its memory, so it has the deadlines of an HTTP body. */
  function giveUp(): void {
    socket.write(`${protocol.failure(invalid('the line stopped, or came too slowly, before its end'))}\n`);
    socket.destroy();
  }

  try {
    for await (const chunk of socket.iterator({ destroyOnReturn: false }) as AsyncIterable<Buffer>) {
      clearTimeout(timer);
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end !== -1; end = chunk.indexOf(NEWLINE, start)) {
        yield* keep(chunk.subarray(start, end));
        yield* finish();
        start = end + 1;
      }
      yield* keep(chunk.subarray(start));
      if (pieces !== 'skipping' && pieces.length > 0) {
        timer = setTimeout(giveUp, Math.max(0, Math.min(BODY_SILENCE_MS, giveUpAt - performance.now())));
      }
    }
  } finally {
    clearTimeout(timer);
  }
  yield* finish();
}
