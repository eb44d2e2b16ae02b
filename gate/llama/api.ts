// What llama-server says about itself. The values reach headers, logs and status, so their form is checked.

import * as z from 'zod';
import { statusError, UpstreamError } from '../../core/upstream/error.ts';
import type { HttpClient, HttpRequest, ReplyLimits } from '../../core/upstream/short-reply.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { codeOf } from '../../core/util/errors.ts';
import { isObject, parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';

/** For a question that may load a model, or wake one. */
export const UNTIMED = { timeoutMs: Number.POSITIVE_INFINITY };

const flag = z.boolean().optional();
const props = z.object({
  role: z.string().optional(),
  /** A router's `--models-max`. 0 is no limit. */
  max_instances: z.int().optional(),
  /** As it was typed. */
  model_path: z.string().max(4096),
  default_generation_settings: z.object({ n_ctx: z.int() }),
  total_slots: z.int().min(1).default(1),
  modalities: z.object({ vision: flag, audio: flag }).default({}),
  /** It differs at each start of the process. */
  media_marker: z.string().default(''),
  chat_template: z.string().default(''),
  chat_template_caps: z.object({ supports_tools: flag }).optional(),
  build_info: z.string().default(''),
});

export const adapters = z.array(z.object({ id: z.int(), path: z.string().max(4096), scale: z.number() }));

export type Props = z.output<typeof props>;
export type Adapter = z.output<typeof adapters>[number];

/** How one process is reached: the server itself, or a child of a router or of llama-swap. */
export interface Address {
  /** What a request's body calls the model. */
  model: string;
  path(route: string): string;
  isChild: boolean;
}

export const OWN_ADDRESS: Address = { model: '', path: (route) => route, isChild: false };

/** An answer of another status than 200. */
export class StatusError extends UpstreamError {
  readonly status: number;

  constructor(status: number, route: string, body: Buffer) {
    const { error } = parseObject(body.toString()) ?? {};
    const words = isObject(error) ? error.message : error;
    const { kind, message } = statusError(status, route);
    const keyed = `${route} wants a key: remove the server's own, and give the gate keys instead`;
    super(kind, status === 401 ? keyed : message, { quote: typeof words === 'string' ? clip(words, 500) : undefined });
    this.status = status;
  }
}

export async function askFor<T>(
  client: HttpClient,
  request: HttpRequest,
  schema: z.ZodType<T>,
  limits?: ReplyLimits,
): Promise<T> {
  const { status, body } = await readReply(client, request, limits);
  const route = request.path.replace(/^\/upstream\/[^/]+|\?.*/gs, '');
  if (status !== 200) throw new StatusError(status, route, body);
  const { data } = schema.safeParse(parseObject(`{"reply":${body}}`)?.reply);
  if (data === undefined) throw new UpstreamError('error', `${route} did not answer as llama-server does`);
  return data;
}

export function readProps(client: HttpClient, address = OWN_ADDRESS, limits?: ReplyLimits): Promise<Props> {
  return askFor(client, { method: 'GET', path: address.path('/props') }, props, limits);
}

/** The build number, as a version that ranges and Ollama's clients can compare. */
export function versionOf({ build_info }: Pick<Props, 'build_info'>): string {
  return `${Number(/^b?(\d{1,6})\b/.exec(build_info)?.[1] ?? 0)}.0.0`;
}

export function isRefused(error: unknown): boolean {
  return error instanceof UpstreamError && codeOf(error.details.cause) === 'ECONNREFUSED';
}
