import type { Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Dialer, ServerAddress } from '../../../core/upstream/dialer.ts';
import { UpstreamError } from '../../../core/upstream/error.ts';
import { openSocket, transportError } from '../../../core/upstream/open-socket.ts';
import { codeOf } from '../../../core/util/errors.ts';
import { LineSplitter } from '../../../core/util/lines.ts';
import type { Meter, Transport } from '../protocol.ts';

const BACKLOG_RETRY_MS = 50;

/**
 * Each request has a connection to itself, though the protocol allows many on one. Replies carry no id, so on a shared
 * connection a late extra line would pass for the next caller's answer; and an engine that serves one connection at a
 * time would be shut to all others by an idle one. On a Unix socket, dialling costs microseconds.
 */
export class EngineTransport implements Transport {
  /** An exchange ends its connection, however it goes. */
  readonly busy = false;
  readonly #dial: Dialer;
  readonly #address: ServerAddress;
  #socket: Socket | undefined;
  #closedBy: Error | undefined;
  #heardAt: number | undefined;

  constructor(dial: Dialer, address: ServerAddress) {
    this.#dial = dial;
    this.#address = address;
  }

  get closed(): boolean {
    return this.#closedBy !== undefined;
  }

  get silentMs(): number {
    return this.#heardAt === undefined ? 0 : performance.now() - this.#heardAt;
  }

  close(reason: Error = new UpstreamError('unreachable', 'connection closed')): void {
    this.#closedBy ??= reason;
    this.#hangUp();
  }

  /** Shows that an engine is listening. An exchange that follows at once gets the connection; none is left idle. */
  async reach(): Promise<void> {
    const socket = await this.#connect();
    setImmediate(() => {
      if (this.#socket === socket && this.#heardAt === undefined) this.#hangUp();
    });
  }

  /** Sends one line, and resolves with the line that answers it. */
  async exchange(line: string, meter: Meter): Promise<string> {
    this.#heardAt = performance.now();
    try {
      let socket = this.#socket ?? (await this.#connect());
      while (!socket) socket = await sleep(BACKLOG_RETRY_MS).then(() => this.#connect());
      socket.write(`${line}\n`);
      return await this.#readLine(socket, meter);
    } catch (error) {
      // `meter` has errors of its own, which must pass as they are.
      throw this.#closedBy ?? (isSystemError(error) ? transportError(error) : error);
    } finally {
      this.#heardAt = undefined;
      this.#hangUp();
    }
  }

  async #readLine(socket: Socket, meter: Meter): Promise<string> {
    const splitter = new LineSplitter();
    for await (const chunk of socket as AsyncIterable<Buffer>) {
      this.#heardAt = performance.now();
      meter.count(chunk.length, splitter.pendingBytes + chunk.length);
      const [line, ...more] = splitter.push(chunk);
      if (line === undefined) continue;
      if (more.length > 0 || splitter.end().length > 0) throw new UpstreamError('error', 'it gave more than one reply');
      return line;
    }
    const [unterminated] = splitter.end();
    if (unterminated === undefined) throw new UpstreamError('unreachable', 'connection closed');
    return unterminated;
  }

  /** Undefined if the engine is there but its backlog is full, which a Unix socket reports rather than waits out. */
  async #connect(): Promise<Socket | undefined> {
    if (this.#closedBy) throw this.#closedBy;
    this.#hangUp();
    try {
      // Whoever reads the socket hears of its errors. Until then, one must not end the process.
      this.#socket = (await openSocket(this.#dial, this.#address)).on('error', () => {});
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN') throw transportError(error);
    }
    if (!this.#closedBy) return this.#socket;
    this.#hangUp();
    throw this.#closedBy;
  }

  #hangUp(): void {
    this.#socket?.destroy();
    this.#socket = undefined;
  }
}

function isSystemError(error: unknown): boolean {
  return error instanceof Error && 'syscall' in error;
}
