import type { Sampling } from '../../core/table/sampling.ts';
import type { Backend, Target } from '../../core/table/table.ts';
import type { Dialer, ServerAddress } from '../../core/upstream/dialer.ts';
import type { CardOptions, Listing, LoadedModel, ModelCard, Tags } from '../../core/upstream/ollama-api.ts';
import type { Chat, Ending, Inference, Output } from '../inference.ts';

/** A kind of server. Routing sees backends through this and nothing else. */
export interface Protocol {
  /** Why no server of this kind can take the request; undefined if one can. */
  cannotServe(request: Inference): string | undefined;
  open(dial: Dialer, address: ServerAddress): Session;
}

/** The way to one server. Where it carries a pin's checks, it is one connection, never redialled. */
export interface Transport {
  readonly closed: boolean;
  /** A reply has not been read to its end, so nothing else can be sent. */
  readonly busy: boolean;
  /** How long the server has kept the current call waiting. */
  readonly silentMs: number;
  /** A call under way fails with `reason`. */
  close(reason?: Error): void;
}

/** One server over one connection, for one request at a time. Its methods fail with an UpstreamError. */
export interface Session {
  readonly transport: Transport;
  /** Its check may load a model, and so has no time limit. */
  readonly loadsToCheck?: boolean;
  /** Checks the pin now. Given an earlier check, it also fails if the model has changed since. */
  verify(target: Target, backend: Backend, since?: PinCheck): Promise<PinCheck>;
  /**
   * What `verify` would find, from the check that has only just ended the last request, if that check was sent after
   * `since`. To a request that was already waiting then, it is as good as one of its own.
   */
  recall?(target: Target, backend: Backend, since: number): PinCheck | undefined;
  /** Resolves only for a whole answer. */
  call(call: Call, check: PinCheck): Promise<CallResult>;
  /** The cheapest exchange that shows the server to be running. */
  ping(): Promise<unknown>;
  describe?(check: PinCheck, options?: CardOptions): Promise<ModelCard>;
  /** The prompt that the model's template makes of a chat. Undefined if the server does not show it. */
  render?(chat: Chat, plan: Plan, check: PinCheck): Promise<string | undefined>;
  inventory?(): Promise<Inventory>;
}

/** What a server that is on its pin was found to hold. */
export interface PinCheck {
  /** The model's name, spelt as the server spells it. */
  model: string;
  /** Null when unverified. */
  digest: string | null;
  runtime: string | null;
  refusesOverflow: boolean;
  /** The server's own window, where it tells one and takes none from the request. */
  window?: number | undefined;
  listing?: Listing;
  /** Where the check has found that out already. */
  capacity?: Capacity;
  /** Tells apart the templates that one digest may be run with. */
  template?: string;
  /** Whether the weights were hashed, or only the server's list was seen. */
  verified?: 'weights' | 'manifest' | undefined;
  /** How much of the model is in GPU memory, once that has been measured. */
  gpuPercent?: number | undefined;
}

/** What a server and its copy of the model can do. What is undefined is not known, and not held against it. */
export interface Capacity {
  /** It rejects a prompt that is too long, where others would cut it. */
  refusesOverflow: boolean;
  capabilities?: readonly string[] | undefined;
  trainedTokens?: number | undefined;
  vocabulary?: number | undefined;
  /** Ollama's version, or LLAMA_SERVER. */
  runtime?: string | undefined;
  /** Ollama runs it on MLX, which ignores `format` and `stop`. */
  mlx?: boolean | undefined;
  architecture?: string | undefined;
  /** An embedding input has to fit one batch, as well as the window. */
  embedsInOneBatch?: boolean | undefined;
}

export interface Inventory {
  runtime: string;
  tags: Tags;
  loaded: LoadedModel[];
}

/** What to ask of the backend, with the pin's word in place of the client's. */
export interface Plan {
  admission: 'Exact' | 'Conservative';
  contextTokens: number;
  /** `contextTokens`, or the trained length if that is known to be less. */
  window: number;
  /** The prompt's size, with a frame around each message. For an embedding, that of its longest input. */
  bytes: number;
  /** Zero for an embedding. */
  outputTokens: number;
  sampling: Sampling;
  /** The request's, in a form that this version of Ollama survives. */
  format: Chat['format'];
  /** Ollama's version. */
  runtime: string | undefined;
  think: boolean | string | undefined;
  runnerOptions: Target['runnerOptions'];
  keepAlive: string | number | undefined;
  /** A text of up to this many bytes fits the window whatever its tokens are. */
  safeBytes: number;
  truncateEmbeddings: boolean;
  /** The prompt is long enough that it might leave no room for output. */
  tight: boolean;
}

export interface Call {
  request: Inference;
  plan: Plan;
  backend: Backend;
  traceparent?: string | undefined;
  /** Output is wanted as it comes, even for a request that is not streamed. */
  watched?: boolean | undefined;
  meter: Meter;
  /** Takes output as it comes, tool calls included. Nothing more is read until what it returns has settled. */
  write(outputs: Output[]): Promise<void> | undefined;
}

export type CheckedCall = Call & { check: PinCheck };

export interface Meter {
  /** Takes the size of a piece that has arrived, and of all that the protocol is buffering. Throws past a limit. */
  count(received: number, buffered: number): void;
}

export interface CallResult {
  /** The output that came with the ending, and so was not written. */
  last: Output[];
  ending: Ending;
  /** For provenance: what was called, and with which options. */
  api: string;
  options: object;
  /** The model that the answer itself names, if it names one. */
  model?: unknown;
}
