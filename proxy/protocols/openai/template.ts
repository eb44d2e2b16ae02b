import * as z from 'zod';
import { statusError, unsupported } from '../../../core/upstream/error.ts';
import { get } from '../../../core/upstream/openai-api.ts';
import type { HttpClient } from '../../../core/upstream/short-reply.ts';
import { parseObject } from '../../../core/util/json.ts';
import { type Chat, hasToolHistory } from '../../inference.ts';
import type { CheckedCall } from '../protocol.ts';

const PROPS = '/props';

const flag = z.boolean().optional();
const props = z.object({ chat_template_caps: z.object({ supports_tools: flag, supports_tool_calls: flag }) });

/**
 * llama-server leaves out what its template cannot print, and answers all the same. Nothing is kept between requests,
 * as no digest would show that the template has changed. A server that does not tell is taken to be able.
 */
export async function checkTemplate(client: HttpClient, request: Chat, { backend, check }: CheckedCall): Promise<void> {
  const offers = Boolean(request.tools?.length);
  const recalls = hasToolHistory(request);
  if (!offers && !recalls) return;

  // A server of several models needs to be told which.
  const { status, text } = await get(client, PROPS, { ...backend.query, model: check.model }, Number.POSITIVE_INFINITY);
  if (status === 429 || status === 503) throw statusError(status, PROPS);
  const able = props.safeParse(parseObject(text)).data?.chat_template_caps;
  if (offers && able?.supports_tools === false) {
    throw unsupported("tools: the server's template would leave them out");
  }
  if (recalls && able?.supports_tool_calls === false) {
    throw unsupported("messages: the server's template would leave out their tool calls and results");
  }
}
