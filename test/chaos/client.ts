import { once } from 'node:events';
import { Agent, request } from 'node:http';
import { connect } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';

/** A client with no timeouts of its own, whose connections can all be dropped. It fits the dialect table's `send`. */
export function clientFor({ port, socket }, key) {
  const agent = new Agent({ keepAlive: true });
  // A refused body may still be going out when its request has ended, and then nothing else listens for a reset.
  agent.createConnection = (options) => connect(options).on('error', () => {});
  const login = key && { authorization: `Bearer ${key}` };

  /** A POST whose body is still to be written. Its errors reach whoever awaits the response. */
  const begin = (path, { headers, ...options } = {}) =>
    request({ host: '127.0.0.1', port, path, method: 'POST', agent, headers: { ...login, ...headers }, ...options }).on(
      'error',
      () => {},
    );

  /** A request's head as text, for what Node's own client would not send. */
  const head = (line, ...headers) =>
    [`${line} HTTP/1.1`, 'Host: localhost', ...(key ? [`Authorization: Bearer ${key}`] : []), ...headers, '\r\n'].join(
      '\r\n',
    );

  async function open(path, body, options) {
    const outgoing = begin(path, options);
    outgoing.end(body instanceof Uint8Array ? body : JSON.stringify(body));
    const [response] = await once(outgoing, 'response');
    return response;
  }

  /** With `pauseMs`, it takes the answer in sips. */
  async function call(path, body, { pauseMs, ...options } = {}) {
    const response = await open(path, body, options);
    let text = '';
    for await (const chunk of response.setEncoding('utf8')) {
      text += chunk;
      if (pauseMs) await sleep(pauseMs);
    }
    const { statusCode: status, headers } = response;
    const json = headers['content-type']?.includes('json') ? text.split('\n').filter(Boolean) : [];
    const lines = json.map((line) => JSON.parse(line));
    return { status, headers, code: headers['modelpin-error'], text, lines, body: lines.at(-1) };
  }

  return { port, socket, key, head, begin, open, call, close: () => agent.destroy() };
}

/** What `work` gives, or else `{ lost }` or `{ hung }`; and when it began and ended. */
export async function timed(work, limitMs) {
  const began = performance.now();
  const deadline = Promise.withResolvers();
  const timer = setTimeout(deadline.resolve, limitMs, { hung: true });
  const result = await Promise.race([work().catch((error) => ({ lost: error.message })), deadline.promise]);
  clearTimeout(timer);
  const ended = performance.now();
  return { ...result, began, ended, ms: ended - began };
}
