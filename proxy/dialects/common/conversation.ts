import type { Message } from '../../inference.ts';

/** The fields that one content part adds to its message. */
export type Part = Partial<Pick<Message, 'text' | 'thinking' | 'images' | 'toolCalls'>>;

/** Claude Code opens its system prompt with this note to Anthropic. Its values vary, which would spoil the prompt cache. */
const BILLING_HEADER = /^x-anthropic-billing-header:(?: ?\w{1,64}=[^;\s]{0,256}(?:;|$)){1,32}\s*/;

/** The parts as one message. A template takes one text, so each part becomes a paragraph. */
export function toMessage(role: string, parts: readonly Part[]): Message {
  const paragraphs = (key: 'text' | 'thinking') =>
    parts
      .map((part) => (role === 'system' ? part[key]?.replace(BILLING_HEADER, '') : part[key]))
      .filter(Boolean)
      .join('\n\n');
  return {
    role,
    text: paragraphs('text'),
    thinking: paragraphs('thinking') || undefined,
    images: gathered(parts.map((part) => part.images)),
    toolCalls: gathered(parts.map((part) => part.toolCalls)),
  };
}

function gathered<T>(lists: (T[] | undefined)[]): T[] | undefined {
  return lists.some((list) => list?.length) ? lists.flatMap((list) => list ?? []) : undefined;
}

export function resultOf(toolCallId: string | undefined, parts: readonly Part[], toolName?: string): Message {
  return { ...toMessage('tool', parts), toolCallId, toolName };
}

/**
 * Puts a history in the form that templates expect. These APIs tie a result to its call by id, but a template prints
 * no ids: it needs each assistant turn as one message, and then the results by name, in the order of their calls.
 */
export function toHistory(messages: readonly Message[]): Message[] {
  const calls = new Map<string | undefined, { name: string; place: number }>();
  let places = 0;

  function turn(run: Message[]): Message {
    const message = toMessage('assistant', run);
    // Some servers number their calls anew in each turn, so the latest use of an id wins.
    for (const { id, name } of message.toolCalls ?? []) if (id !== undefined) calls.set(id, { name, place: places++ });
    return message;
  }

  // A client that trims its history may keep a result without its call.
  const named = (result: Message) => ({ ...result, toolName: calls.get(result.toolCallId)?.name ?? result.toolName });

  const placeOf = ({ toolCallId }: Message) => calls.get(toolCallId)?.place ?? places;
  return runsOf(messages).flatMap(({ role, run }) => {
    if (role === 'assistant') return turn(run);
    return role === 'tool' ? run.map(named).sort((a, b) => placeOf(a) - placeOf(b)) : run;
  });
}

function runsOf(messages: readonly Message[]): { role: string; run: Message[] }[] {
  const runs: { role: string; run: Message[] }[] = [];
  for (const message of messages) {
    const last = runs.at(-1);
    if (last?.role === message.role) last.run.push(message);
    else runs.push({ role: message.role, run: [message] });
  }
  return runs;
}
