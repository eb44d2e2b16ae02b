// A command in a pod's container, as a stream. The library's own `Exec` drops the API server's reason for a refusal, and
// cannot give up on a connection that hangs.

import { Duplex } from 'node:stream';
import type { V1Status } from '@kubernetes/client-node';
import { type Dispatcher, WebSocket } from 'undici';
import { parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import { ApiError } from '../../operator/kube/api.ts';
import type { Transport } from '../../operator/kube/transport.ts';

/** The first byte of each message is its channel. */
const PROTOCOL = 'v4.channel.k8s.io';
const [STDIN, STDOUT, STDERR, STATUS] = [0, 1, 2, 3];
const MAX_MESSAGE_LENGTH = 2000;
const MAX_UNREAD_BYTES = 4 * 2 ** 20;

export interface ExecTarget {
  namespace: string;
  pod: string;
  container: string;
  command: string[];
}

/** The command could not be started, or ended with another exit code than 0. */
export class ExecError extends Error {
  readonly exitCode: number | undefined;

  constructor({ message, details }: V1Status, stderr: string) {
    super(stderr.trim() || message || 'the command failed');
    const cause = Array.isArray(details?.causes) && details.causes.find((each) => each?.reason === 'ExitCode');
    this.exitCode = cause ? Number(cause.message) : undefined;
  }
}

/**
 * The stream writes to the command's input and reads its output. It fails with what `explain` makes of an ApiError, an
 * ExecError or an error of the connection.
 */
export function exec(
  transport: Transport,
  server: string,
  { namespace, pod, container, command }: ExecTarget,
  explain: (error: Error) => Error,
): Duplex {
  const query = new URLSearchParams({ container, stdin: 'true', stdout: 'true', stderr: 'true' });
  for (const word of command) query.append('command', word);
  const url = `${server.replace(/\/$/, '')}/api/v1/namespaces/${namespace}/pods/${pod}/exec?${query}`;
  const opened = Promise.withResolvers<WebSocket>();
  let abandon = (): void => {};
  let stderr = '';

  const stream = new Duplex({
    read() {},
    write(chunk: Buffer, _encoding, done) {
      void opened.promise.then((socket) => {
        socket.send(Buffer.concat([Buffer.of(STDIN), chunk]));
        done();
      });
    },
    destroy(error, done) {
      abandon();
      done(error);
    },
  });
  const fail = (error: Error): void => void stream.destroy(explain(error));

  function receive(message: Buffer): void {
    const [channel, data] = [message[0], message.subarray(1)];
    if (data.length === 0) return;
    if (channel === STDOUT) {
      stream.push(data);
      // A WebSocket cannot be paused, so output that nobody reads would pile up.
      if (stream.readableLength > MAX_UNREAD_BYTES) fail(new Error('it sends more than was asked for'));
    } else if (channel === STDERR) stderr = clip(stderr + data, MAX_MESSAGE_LENGTH);
    else if (channel === STATUS) {
      const status: V1Status = parseObject(String(data)) ?? {};
      if (status.status !== 'Success') fail(new ExecError(status, stderr));
    }
  }

  async function open(): Promise<void> {
    const { dispatcher, headers } = await transport.connection();
    if (stream.destroyed) return;
    // A WebSocket's own close waits for the other side, and so for ever for a node that has gone.
    const upgraded = (connection: Duplex): void => {
      abandon = () => connection.destroy();
    };
    const watching = dispatcher.compose(watchHandshake(upgraded, fail));
    const socket = new WebSocket(url, { protocols: [PROTOCOL], headers, dispatcher: watching });
    abandon = () => socket.close();
    socket.binaryType = 'arraybuffer';
    socket.onopen = () => opened.resolve(socket);
    socket.onmessage = ({ data }) => receive(Buffer.from(data));
    socket.onclose = () => stream.push(null);
  }
  open().catch(fail);
  return stream;
}

/** A WebSocket hides why it could not connect, so the answer to its handshake is read on the way. */
function watchHandshake(
  upgraded: (connection: Duplex) => void,
  fail: (error: Error) => void,
): Dispatcher.DispatcherComposeInterceptor {
  return (dispatch) => (options, handler) => {
    let [status, body] = [0, ''];
    const refused = (controller: Dispatcher.DispatchController, error: Error): void => {
      fail(error);
      handler.onResponseError?.(controller, error);
    };
    return dispatch(options, {
      onRequestStart: (...args) => handler.onRequestStart?.(...args),
      onRequestUpgrade(controller, code, headers, connection) {
        upgraded(connection);
        handler.onRequestUpgrade?.(controller, code, headers, connection);
      },
      onResponseStart(_controller, code) {
        status = code;
      },
      onResponseData(_controller, chunk) {
        body = clip(body + chunk, MAX_MESSAGE_LENGTH);
      },
      onResponseEnd: (controller) => refused(controller, new ApiError(status, parseObject(body) ?? { message: body })),
      onResponseError: refused,
    });
  };
}
