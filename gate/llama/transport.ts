import { UpstreamError } from '../../core/upstream/error.ts';
import type { UpstreamResponse } from '../../core/upstream/response.ts';
import type { HttpRequest } from '../../core/upstream/short-reply.ts';
import { OpenAiTransport } from '../../proxy/protocols/openai/transport.ts';

/** The connection of one request. The process is identified before and after the call, so it may be dialled again. */
export class LlamaTransport extends OpenAiTransport {
  /** Ends what a request waits for off the connection, such as a load. */
  readonly #closing = new AbortController();
  /** llama-server closes the connection after a chunked reply, as a router's for a model all are, and does not say so. */
  #isSpent = false;

  get signal(): AbortSignal {
    return this.#closing.signal;
  }

  override get closed(): boolean {
    return this.#closing.signal.aborted;
  }

  override close(reason: Error = new UpstreamError('unreachable', 'connection closed')): void {
    this.#closing.abort(reason);
    super.close(reason);
  }

  override async send(request: HttpRequest): Promise<UpstreamResponse> {
    if (this.#isSpent) this.hangUp();
    const response = await super.send(request);
    this.#isSpent = response.headers['content-length'] === undefined;
    return response;
  }

  /** A prompt that was dropped may have killed the server, and has to be seen to fail. */
  protected override mayRepeat({ method }: HttpRequest): boolean {
    return method === 'GET';
  }
}
