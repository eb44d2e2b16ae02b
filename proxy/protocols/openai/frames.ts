import { createParser } from 'eventsource-parser';
import { withQuery } from '../../../core/upstream/openai-api.ts';
import type { HttpClient } from '../../../core/upstream/short-reply.ts';
import { type JsonObject, parseObject, wellFormedJson } from '../../../core/util/json.ts';
import { TextPieces } from '../../../core/util/pieces.ts';
import type { Call } from '../protocol.ts';
import { readErrorBody, readSize } from '../reading.ts';
import { failure, isError, malformed } from './failure.ts';
import type { OpenAiRequest } from './request.ts';

/**
 * Makes a call and yields its answer: the events of a stream as they come, or a plain body as one frame. The answer's
 * first character tells which, as a gateway may not stream when asked to. `heldBytes` is what the caller keeps of them.
 */
export async function* readFrames(
  transport: HttpClient,
  { route, body }: Pick<OpenAiRequest, 'route' | 'body'>,
  { request, backend, traceparent, meter }: Call,
  heldBytes = () => 0,
): AsyncGenerator<JsonObject[]> {
  const path = withQuery(route, backend.query);
  const response = await transport.send({ method: 'POST', path, body: wellFormedJson(body), traceparent });
  if (response.status !== 200) throw failure(response.status, route, await readErrorBody(response));

  const decoder = new TextDecoder();
  const readEvents = eventReader(route);
  const plain = new TextPieces();
  let streamed: boolean | undefined;
  let buffered = 0;
  const size = readSize(request);
  for (let chunk = await response.read(size); chunk; chunk = await response.read(size)) {
    buffered += chunk.length;
    meter.count(chunk.length, buffered + heldBytes());
    const text = decoder.decode(chunk, { stream: true });
    if (streamed === undefined && /\S/.test(text)) streamed = !text.trimStart().startsWith('{');
    if (!streamed) plain.add(text);
    const frames = streamed ? readEvents(text) : [];
    if (frames.length === 0) continue;
    buffered = 0;
    yield frames;
  }
  // A server may leave out the blank line after its last event.
  const last = streamed ? readEvents('\n\n') : [parseFrame(plain.take(), route)];
  if (last.length > 0) yield last;
}

/** Gives a function that takes a stream's next text, and returns the frames which that text completes. */
function eventReader(route: string): (text: string) => JsonObject[] {
  const frames: JsonObject[] = [];
  let done = false;
  function read(data: string): void {
    if (data === '') return;
    if (done) throw malformed();
    done = data === '[DONE]';
    if (!done) frames.push(parseFrame(data, route));
  }
  const parser = createParser({
    onEvent: ({ data }) => {
      // Some gateways put no blank line between events, which makes one event of them.
      for (const each of data.includes('\n') && !parseObject(data) ? data.split('\n') : [data]) read(each.trim());
    },
    onError: ({ field, value = '' }) => {
      // Older versions of llama-server send a failure in a field of its own.
      throw field === 'error' ? failure(200, route, parseObject(value)) : malformed();
    },
  });
  return (text) => {
    parser.feed(text);
    return frames.splice(0);
  };
}

function parseFrame(text: string, route: string): JsonObject {
  const frame = parseObject(text);
  if (!frame) throw malformed();
  if (isError(frame)) throw failure(200, route, frame);
  return frame;
}
