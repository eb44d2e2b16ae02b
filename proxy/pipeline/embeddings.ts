import { recover, tooLong, UpstreamError } from '../../core/upstream/error.ts';
import type { Embedding, Ending } from '../inference.ts';
import type { Plan } from '../protocols/protocol.ts';
import type { Answer } from './lease.ts';
import type { Send } from './receive.ts';

const returnOverflow = recover(['overflow'], (error) => error);

interface Input {
  index: number;
  text: string;
  bytes: number;
}

/**
 * Embeds every input. A server refuses a whole request for one long input and does not say which, so after a refusal
 * those that could be too long are sent alone. Such an input is then named in the error or, if the pin allows, cut.
 */
export async function embed(send: Send, request: Embedding, plan: Plan): Promise<Answer> {
  const inputs = request.inputs.map((text, index): Input => ({ index, text, bytes: Buffer.byteLength(text) }));
  const mayOverflow = ({ bytes }: Input) => bytes > plan.safeBytes;
  const cutByBytes = (input: Input) => (mayOverflow(input) ? firstBytes(input.text, plan.safeBytes) : input.text);

  if (plan.admission === 'Conservative') {
    const answer = await send({ ...request, inputs: inputs.map(cutByBytes) });
    return { ...answer, ending: { ...answer.ending, truncated: inputs.filter(mayOverflow).map(({ index }) => index) } };
  }

  const embeddings: number[][] = [];
  const truncated: number[] = [];
  const answers: Answer[] = [];

  async function sendGroup(group: Input[]): Promise<void> {
    const answer = await send({ ...request, inputs: group.map(({ text }) => text) }).catch(returnOverflow);
    if (!(answer instanceof UpstreamError)) return keep(group, answer);
    const [only, ...others] = group;
    if (!only) throw answer;
    if (others.length === 0) return keep(group, await sendCut(only, answer));
    // Longest first, as that is the likeliest to end a request whose inputs may not be cut.
    const alone = (group.some(mayOverflow) ? group.filter(mayOverflow) : group).toSorted((a, b) => b.bytes - a.bytes);
    for (const input of alone) await sendGroup([input]);
    if (alone.length < group.length) await sendGroup(group.filter((input) => !mayOverflow(input)));
  }

  async function sendCut(input: Input, { details: { overflow, quote } }: UpstreamError): Promise<Answer> {
    const error = tooLong({ window: plan.window, ...overflow, input: input.index }, quote);
    if (!plan.truncateEmbeddings) throw error;
    truncated.push(input.index);
    // Only Ollama's /api/embed can cut at a token.
    for (const cut of [{ inputs: [input.text], truncate: true }, { inputs: [cutByBytes(input)] }]) {
      const answer = await send({ ...request, ...cut }).catch(returnOverflow);
      if (!(answer instanceof UpstreamError)) return answer;
    }
    throw error;
  }

  function keep(group: Input[], answer: Answer): void {
    answers.push(answer);
    for (const [at, { index }] of group.entries()) embeddings[index] = answer.ending.embeddings?.[at] ?? [];
  }

  await sendGroup(inputs);
  const whole = answers.reduce((all, next) => ({ ...next, ending: added(all.ending, next.ending) }));
  return { ...whole, ending: { ...whole.ending, embeddings, truncated: truncated.sort((a, b) => a - b) } };
}

function added(a: Ending, b: Ending): Ending {
  const sum = (x: number | undefined, y: number | undefined) => (x === undefined ? y : x + (y ?? 0));
  const timings = { total: sum(a.timings.total, b.timings.total), load: sum(a.timings.load, b.timings.load) };
  return { ...b, promptTokens: sum(a.promptTokens, b.promptTokens), timings };
}

/** Never ends inside a character. */
function firstBytes(text: string, bytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(Math.max(4, bytes))).read);
}
