import { unsupported } from '../../../core/upstream/error.ts';
import { clip } from '../../../core/util/text.ts';
import {
  type Chat,
  type Completion,
  hasToolHistory,
  type Inference,
  isUsualRole,
  type Message,
} from '../../inference.ts';
import { type Render, type Turn, turnsLike } from './template-sample.ts';

// Ollama answers 200 for a message that its model's template leaves out. Most print every system message, some only the
// first, some none; many print an assistant's text or its calls, but not both; a few read roles of their own.

/** Each costs a question to the server, and the client chooses them. */
const MAX_UNUSUAL_ROLES = 64;
/** A message that sets a template's mode, as Granite's `control` does, is a word or two. */
const MAX_CONTROL_LENGTH = 64;
const MAX_CONTROLS = 4;

const USER: Turn = { role: 'user', text: 'text' };
/** Ollama joins neighbours of one role. No template prints this one, so it only keeps two messages apart. */
export const SEPARATOR = { role: 'separator', text: '' };

type RenderTurns = (turns: Turn[]) => ReturnType<Render>;

/** The request with every message where the template will print it. What is printed already stays in its place. */
export async function fitToTemplate(request: Inference, render: Render): Promise<Inference> {
  if (request.kind === 'embedding') return request;
  const withTools = request.kind === 'chat' && Boolean(request.tools?.length);
  const renderTurns: RenderTurns = (turns) => render({ turns, withTools });
  if (request.kind === 'completion') return fitCompletion(request, renderTurns);

  let { messages } = request;
  if (!messages.every(({ role }) => isUsualRole(role))) await checkRoles(messages, renderTurns);
  if (messages.some(isEmptyTurn)) messages = await fitEmptyTurns(messages, renderTurns);
  if (messages.some(isSystem)) messages = await fitSystem(messages, renderTurns);
  if (hasToolHistory(request)) messages = await fitToolHistory(messages, renderTurns);
  return messages === request.messages ? request : { ...request, messages };
}

async function fitCompletion(request: Completion, render: RenderTurns): Promise<Completion> {
  const { system, prompt, raw } = request;
  if (!system || !prompt || raw || !(await loses([{ role: 'system' }, USER], render))) return request;
  return { ...request, system: undefined, prompt: `${system}\n\n${prompt}` };
}

async function loses(turns: Turn[], render: RenderTurns): Promise<boolean> {
  return (await render(turns))?.complete === false;
}

async function checkRoles(messages: Chat['messages'], render: RenderTurns): Promise<void> {
  const byRole = Map.groupBy(
    messages.filter(({ role }) => !isUsualRole(role)),
    ({ role }) => role,
  );
  if (byRole.size > MAX_UNUSUAL_ROLES) {
    throw unsupported(`messages: have more than ${MAX_UNUSUAL_ROLES} roles of their own`);
  }
  for (const [role, own] of byRole) {
    if ((await render(turnsLike(messages, role)))?.complete || (await actsOn(own, render))) continue;
    const at = messages.findIndex((message) => message.role === role);
    throw unsupported(
      "the model's template would leave out a message; give it the role user or system",
      `messages[${at}].role: ${JSON.stringify(clip(role))}`,
    );
  }
}

/** Whether each of these messages changes the prompt, though none is printed. */
async function actsOn(messages: Message[], render: RenderTurns): Promise<boolean> {
  if (messages.length > MAX_CONTROLS) return false;
  for (const { role, text } of messages) {
    if (text.length > MAX_CONTROL_LENGTH) return false;
    const [real, other] = [await render([{ role, text }, USER]), await render([{ role }, USER])];
    if (!real?.hash || real.hash === other?.hash) return false;
  }
  return true;
}

/** With no answer to close it, a template of `.Prompt` and `.Response` writes the next question over the last. */
async function fitEmptyTurns(messages: Message[], render: RenderTurns): Promise<Message[]> {
  const lost = await loses([{ role: 'user' }, { role: 'assistant', text: '' }, { role: 'user' }], render);
  return lost ? messages.filter((...each) => !isEmptyTurn(...each)) : messages;
}

function isEmptyTurn({ role, text, thinking, images, toolCalls }: Message, at: number, all: Message[]): boolean {
  return role === 'assistant' && !text && !thinking && !images?.length && !toolCalls?.length && at < all.length - 1;
}

async function fitSystem(messages: Message[], render: RenderTurns): Promise<Message[]> {
  if (!(await loses(turnsLike(messages, 'system'), render))) return messages;
  const merged = [joined('system', messages.filter(isSystem)), ...messages.filter((message) => !isSystem(message))];
  return (await loses(turnsLike(merged, 'system'), render)) ? systemAsUser(messages) : merged;
}

function isSystem({ role }: Message): boolean {
  return role === 'system';
}

async function fitToolHistory(messages: Message[], render: RenderTurns): Promise<Message[]> {
  const losesWith = (...turns: Turn[]) => loses([USER, ...turns, { role: 'tool' }], render);
  const [text, call] = [{ role: 'assistant' }, { role: 'assistant', text: '', calls: true }];
  const afterText = (at: number) => messages[at - 1]?.role === 'assistant';
  const some = (test: (message: Message, at: number) => unknown) =>
    messages.some((message, at) => message.toolCalls?.length && test(message, at));

  const split = some(({ text }) => text) && (await losesWith({ ...text, calls: true }));
  const separate = some((_, at) => afterText(at)) && (await losesWith(text, call));
  if (await (split || separate ? losesWith(text, SEPARATOR, call) : losesWith(call))) {
    throw unsupported("messages: the model's template would leave out their tool calls or results");
  }
  return messages.flatMap((message, at) => {
    const { role, toolCalls } = message;
    if (!toolCalls?.length) return message;
    if (split && message.text) return [{ ...message, toolCalls: undefined }, SEPARATOR, { role, text: '', toolCalls }];
    return separate && afterText(at) ? [SEPARATOR, message] : message;
  });
}

/** Neighbours are joined, since a template may insist that turns alternate. */
function systemAsUser(messages: readonly Message[]): Message[] {
  const turns: Message[][] = [];
  const isUsers = (message: Message | undefined) => message?.role === 'user' || message?.role === 'system';
  for (const [at, message] of messages.entries()) {
    if (isUsers(message) && isUsers(messages[at - 1])) turns.at(-1)?.push(message);
    else turns.push([message]);
  }
  return turns.flatMap((turn) => (isUsers(turn[0]) ? joined('user', turn) : turn));
}

function joined(role: string, messages: readonly Message[]): Message {
  const images = messages.flatMap((message) => message.images ?? []);
  const text = messages.flatMap((message) => message.text || []).join('\n\n');
  return { role, text, images: images.length > 0 ? images : undefined };
}
