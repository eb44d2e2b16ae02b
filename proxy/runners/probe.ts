// The questions that show whether an Ollama runner is alive and has a free slot. None of them runs the model.
import { canonicalName } from '../../core/table/model-name.ts';
import type { Connection } from '../../core/upstream/connection.ts';
import { expireRunner, type LoadedModel, readLoaded, readTags } from '../../core/upstream/ollama-api.ts';
import type { ReplyLimits } from '../../core/upstream/short-reply.ts';
import type { JsonObject } from '../../core/util/json.ts';
import { settledWithin, startReplyTimeout } from '../../core/util/wait.ts';

/** Ollama raises a vision model's window to this. */
const LEAST_VISION_WINDOW = 2048;
/** Infinite as a 32-bit float. Ollama takes a slot, fails to encode this for the runner, and gives the slot back. */
const UNSENDABLE = { temperature: 1e39, num_predict: 1 };

/** How to reach the runner of a call. Ollama would reload it for a question with other options. */
export interface RunnerTerms {
  model: string;
  /** What the name was listed with when the call was made. */
  digests: readonly string[];
  embeds: boolean;
  /** The options that a runner is loaded with. */
  options: JsonObject;
  /** The other fields that choose a runner. `keep_alive` is here only if it is 0: any other would cancel an unload. */
  fields: JsonObject;
  /** The window that the runner has to have, if that is known. */
  window: number | undefined;
  /** A client that sets nothing but the window would share the call's runner. */
  isPlain: boolean;
  /** Each connection may reach another replica. */
  balanced: boolean;
  connect(): Connection;
}

/** One connection, so that behind a ClusterIP all its questions go to one replica. */
export class RunnerProbe {
  readonly #terms: RunnerTerms;
  readonly #connection: Connection;

  private constructor(terms: RunnerTerms) {
    this.#terms = terms;
    this.#connection = terms.connect();
  }

  static async use<T>(terms: RunnerTerms, work: (probe: RunnerProbe) => Promise<T>): Promise<T> {
    const probe = new RunnerProbe(terms);
    try {
      return await work(probe);
    } finally {
      probe.#connection.close();
    }
  }

  loaded(limits?: ReplyLimits): Promise<LoadedModel[]> {
    return readLoaded(this.#connection, limits);
  }

  /** The runner's own row. It has none if another model on the same weights loaded it. */
  rowIn(loaded: readonly LoadedModel[]): LoadedModel | undefined {
    return loaded.find(({ digest }) => this.#terms.digests.includes(digest));
  }

  /** Whether a question could have another runner loaded: the name has moved, or the runner has another window. */
  async wouldLoad(row: LoadedModel | undefined): Promise<boolean> {
    const { model, digests, window, options } = this.#terms;
    const loaded = row?.context_length;
    if (window && loaded && ![window, options.num_ctx, Math.max(window, LEAST_VISION_WINDOW)].includes(loaded))
      return true;
    const rows = (await readTags(this.#connection)).get(canonicalName(model));
    return !rows?.some(({ digest }) => digests.includes(digest));
  }

  /** Ollama answers a call with no prompt once the runner has passed a health check, which a busy one does at once. */
  answersWithin(ms: number): Promise<boolean> {
    const { embeds, options, fields } = this.#terms;
    // With 0 this would be an unload, which Ollama answers without the runner.
    const body = { options, keep_alive: fields.keep_alive === 0 ? '1ms' : undefined };
    return settledWithin(this.#post(embeds ? '/api/embed' : '/api/generate', body), ms, startReplyTimeout);
  }

  /** Resolves once Ollama has had a slot for it. It waits its turn, and leaves the prompt cache as it is. */
  takeSlot(): Promise<unknown> {
    const options = { ...this.#terms.options, ...UNSENDABLE };
    return this.#post('/api/generate', { prompt: '.', raw: true, stream: false, options });
  }

  /** The runner goes once no request holds it. Returns the time by the server's clock. */
  unload(limits: ReplyLimits): Promise<number> {
    return expireRunner(this.#connection, this.#terms.model, limits);
  }

  /** That a reply begins is all that counts. Its body is left unread, so the connection can ask nothing more. */
  #post(path: string, body: JsonObject): Promise<unknown> {
    const { model, fields } = this.#terms;
    const text = JSON.stringify({ model, ...fields, ...body });
    return this.#connection.send({ method: 'POST', path, body: text });
  }
}
