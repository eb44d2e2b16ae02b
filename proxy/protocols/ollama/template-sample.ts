import { hash } from 'node:crypto';
import type { Chat, Message } from '../../inference.ts';

// What a template leaves out is found by having the server render a short conversation with markers in it.

const MARKER = /marker\d+x/g;
const CALL = { id: 'call00001', name: 'look' };
const TOOL = {
  name: CALL.name,
  description: 'Looks',
  parameters: { type: 'object', properties: { at: { type: 'string' } } },
};

export interface Turn {
  role: string;
  /** Unset: a marker, which has to come back. */
  text?: string;
  /** It calls a tool, with a marker in the arguments. */
  calls?: boolean;
}

export interface SampleChat {
  turns: Turn[];
  withTools: boolean;
}

export interface Rendering {
  /** Every marker came back. */
  complete: boolean;
  /** Of the prompt. Undefined if the template raised an error. */
  hash?: string;
}

/** Undefined if the server cannot show what it renders. */
export type Render = (sample: SampleChat) => Promise<Rendering | undefined>;

export function chatOf({ turns, withTools }: SampleChat): Chat {
  const messages = turns.map(({ role, text, calls }, at): Message => {
    const message = { role, text: text ?? `marker${at}x` };
    if (role === 'tool') return { ...message, toolName: CALL.name, toolCallId: CALL.id };
    if (!calls && turns[at + 1]?.role !== 'tool') return message;
    return { ...message, toolCalls: [{ ...CALL, arguments: calls ? { at: `marker${turns.length + at}x` } : {} }] };
  });
  return { kind: 'chat', stream: false, sampling: {}, messages, tools: withTools ? [TOOL] : undefined };
}

export function renderingOf({ messages }: Chat, prompt: string): Rendering {
  const markers = JSON.stringify(messages).match(MARKER) ?? [];
  return { complete: markers.every((marker) => prompt.includes(marker)), hash: hash('sha256', prompt) };
}

/** Marks `role` in each kind of place where the messages have it. A growing chat keeps giving the same sample. */
export function turnsLike(messages: readonly Message[], role: string): Turn[] {
  const roles = messages.map((message) => message.role);
  const start = roles.findIndex((other) => other !== role);
  const upToTwo = (count: number, part: string[]) => Array.from({ length: Math.min(count, 2) }, () => part).flat();
  if (start === -1) return upToTwo(roles.length, [role]).map(() => ({ role }));
  const between = roles.slice(start, -1).filter((other) => other === role).length;
  const last = roles.at(-1) ?? '';
  return [
    ...upToTwo(start, [role]),
    ...(roles[start] === 'assistant' ? ['assistant', 'user'] : ['user']),
    ...upToTwo(between, ['assistant', role, 'user']),
    // Some templates print the system prompt in the last message, and only if that is the user's.
    ...(last === 'tool' ? ['assistant', 'tool'] : last === role || last === 'assistant' ? [last] : []),
  ].map((each) => (each === role ? { role } : { role: each, text: 'text' }));
}
