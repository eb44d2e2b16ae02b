import { Client } from 'undici';
import * as z from 'zod';
import { transportError } from '../../core/upstream/open-socket.ts';
import { parseObject } from '../../core/util/json.ts';
import { LineSplitter } from '../../core/util/lines.ts';

export interface BenchRequest {
  prompt: string;
  maxTokens: number;
}

export interface Measurement {
  latencyMs: number;
  firstTokenMs: number;
  tokensPerSecond: number | null;
}

const frame = z.object({
  error: z.string().optional(),
  inference_provenance: z.object({ tokens_per_second: z.number().nullable() }).optional(),
});

/** A sidecar, called as any client would call it. */
export class BenchTarget {
  readonly #url: URL;
  readonly #client: Client;
  readonly #headers: Record<string, string>;

  constructor(url: string, token: string | undefined) {
    this.#url = new URL(url);
    // The pin's timeout bounds each request.
    this.#client = new Client(this.#url.origin, { headersTimeout: 0, bodyTimeout: 0 });
    this.#headers = token ? { authorization: `Bearer ${token}` } : {};
  }

  /** The model's own name and its backends, which `/health` gives whether or not any is up. */
  async describe(model: string | undefined): Promise<{ model: string; backends: string[] }> {
    const path = this.#path(`/health${model ? `?model=${encodeURIComponent(model)}` : ''}`);
    const { headers, body } = await this.#client
      .request({ method: 'GET', path, headers: this.#headers, headersTimeout: 120_000 })
      .catch((error: unknown) => {
        throw new Error(`no sidecar at ${this.#url.origin}: ${transportError(error).message}`);
      });
    const text = await body.text();
    const { 'modelpin-model': name, 'modelpin-backends': backends } = headers;
    if (name && backends) return { model: String(name), backends: String(backends).split(', ') };
    if (headers['modelpin-error'] === 'unauthorized') {
      const problem = this.#headers.authorization
        ? 'refuses the token in --token-file'
        : 'wants a key or token: give --token-file';
      throw new Error(`${this.#url.origin} ${problem}`);
    }
    if (headers['modelpin-error']) throw new Error(String(parseObject(text)?.error));
    throw new Error(`${this.#url.origin} is not a modelpin sidecar: give --url`);
  }

  /** One streamed answer from one backend. Throws with the sidecar's words if it is not whole. */
  async sample(model: string, backend: string, { prompt, maxTokens }: BenchRequest): Promise<Measurement> {
    const startedAt = performance.now();
    const { body } = await this.#client.request({
      method: 'POST',
      path: this.#path('/api/generate'),
      headers: { ...this.#headers, 'modelpin-backend': backend },
      body: JSON.stringify({ model, prompt, options: { num_predict: maxTokens } }),
    });
    const splitter = new LineSplitter();
    let firstTokenMs: number | undefined;
    let last = '';
    for await (const chunk of body) {
      firstTokenMs ??= performance.now() - startedAt;
      last = splitter.push(chunk).at(-1) ?? last;
    }
    const latencyMs = performance.now() - startedAt;
    const { error, inference_provenance: provenance } =
      frame.safeParse(parseObject(splitter.end()[0] ?? last)).data ?? {};
    if (!provenance) throw new Error(error ?? 'the answer was cut');
    return { latencyMs, firstTokenMs: firstTokenMs ?? latencyMs, tokensPerSecond: provenance.tokens_per_second };
  }

  close(): Promise<void> {
    return this.#client.close();
  }

  #path(path: string): string {
    return this.#url.pathname.replace(/\/$/, '') + path;
  }
}
