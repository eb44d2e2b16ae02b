import { wellFormedJson } from '../../../core/util/json.ts';
import { audioFormat, type Chat, type Completion, type Message, type ToolCall } from '../../inference.ts';

/** How each format's first bytes read in base64. Servers go by the bytes, but want some type named. */
const IMAGE_TYPES = [
  ['/9j/', 'jpeg'],
  ['R0lGOD', 'gif'],
  ['UklGR', 'webp'],
] as const;

export function encodeMessages(request: Chat | Completion): object[] {
  return pairToolResults(request.kind === 'chat' ? request.messages : asMessages(request)).map(encodeMessage);
}

function asMessages({ system, prompt, images }: Completion): Message[] {
  return [...(system ? [{ role: 'system', text: system }] : []), { role: 'user', text: prompt, images }];
}

/** This API ties a result to its call by id, where Ollama's clients go by the tool's name, or by order alone. */
function pairToolResults(messages: Message[]): Message[] {
  let count = 0;
  let unanswered: ToolCall[] = [];
  // Mistral's templates insist on nine letters and digits.
  const nextId = () => `call${String(++count).padStart(5, '0')}`;

  return messages.map((message) => {
    if (message.toolCalls?.length) {
      const toolCalls = message.toolCalls.map((call) => ({ ...call, id: call.id || nextId() }));
      unanswered = [...toolCalls];
      return { ...message, toolCalls };
    }
    if (message.role !== 'tool') return message;
    const { toolCallId, toolName } = message;
    const index = unanswered.findIndex(({ id, name }) =>
      toolCallId ? id === toolCallId : !toolName || name === toolName,
    );
    const [call] = index < 0 ? [] : unanswered.splice(index, 1);
    return { ...message, toolCallId: toolCallId || call?.id || nextId() };
  });
}

function encodeMessage({ role, text, thinking, images, toolCalls, toolCallId }: Message): object {
  return {
    role,
    content: images?.length ? [...images.map(encodeMedium), { type: 'text', text }] : text,
    reasoning_content: thinking || undefined,
    tool_calls: toolCalls?.length ? toolCalls.map(encodeToolCall) : undefined,
    tool_call_id: role === 'tool' ? toolCallId : undefined,
  };
}

function encodeMedium(base64: string): object {
  const format = audioFormat(base64);
  if (format) return { type: 'input_audio', input_audio: { data: base64, format } };
  const type = IMAGE_TYPES.find(([start]) => base64.startsWith(start))?.[1] ?? 'png';
  return { type: 'image_url', image_url: { url: `data:image/${type};base64,${base64}` } };
}

function encodeToolCall({ id, name, arguments: values }: ToolCall): object {
  return { id, type: 'function', function: { name, arguments: wellFormedJson(values) } };
}
