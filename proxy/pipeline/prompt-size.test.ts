import { expect, test } from 'vitest';
import { multiplying } from '../../test/support/tool-schemas.ts';
import { toolsForOllama } from '../protocols/ollama/schema/tools.ts';
import { fewestTokens, promptBytes } from './prompt-size.ts';

const says = (role, text = 'x') => ({ role, text });
const chat = (times, ...messages) => ({ kind: 'chat', messages: Array(times).fill(messages).flat() });
const call = { role: 'assistant', text: '', toolCalls: [{ name: 'look', arguments: {} }] };
const WORDS = 'word '.repeat(1600);

test('tools count as Ollama gets them, or as they came where it cannot have them', () => {
  const size = (tools) => promptBytes({ kind: 'chat', messages: [], tools });
  const tools = [{ name: 'save', parameters: multiplying(4, 3) }];
  expect(size(tools)).toBe(size(toolsForOllama(tools)));
  expect(size(tools)).toBeGreaterThan(3 * JSON.stringify(tools).length);
  const endless = [{ name: 'save', parameters: multiplying(20, 10) }];
  expect(size(endless)).toBeGreaterThan(JSON.stringify(endless).length);
});

test.each([
  ['exchanges', chat(5000, says('user'), says('assistant')), 15_000],
  ['answers to empty questions', chat(5000, says('user', ''), says('assistant')), 5000],
  ['a tool loop', chat(1000, call, says('tool'), says('tool', '')), 3000],
  ['messages of one role, which Ollama joins', chat(1600, says('user')), 100],
  ['questions with empty answers', chat(1600, says('user'), says('assistant', '')), 100],
  ['questions between system messages', chat(800, says('user'), says('system')), 100],
  ['empty messages', chat(5000, says('user', ''), says('assistant', '')), 0],
  ['results of no call, and unusual roles', chat(100, says('tool', WORDS), says('control', WORDS)), 0],
  ['thinking', chat(1, { ...says('assistant', `<think>${WORDS}</think>`), thinking: WORDS }), 1],
  ['white space', chat(1, says('user', ' \n\t\u00a0\u2003\u3000'.repeat(10_000))), 0],
  ['text with no spaces', chat(1, says('user', 'x語'.repeat(51_200))), 100],
  ['a prompt and its system text', { kind: 'completion', prompt: WORDS, system: WORDS }, 200],
  ['a system text beside a suffix', { kind: 'completion', prompt: WORDS, system: WORDS, suffix: 'x' }, 100],
  ['a load', { kind: 'completion', prompt: '', system: WORDS }, 0],
  ['embedding inputs, each by itself', { kind: 'embedding', inputs: ['x', WORDS, WORDS] }, 100],
  ['one long word to embed', { kind: 'embedding', inputs: ['x'.repeat(100_000)] }, 1],
  ['inputs that may be cut', { kind: 'embedding', inputs: [WORDS], truncate: true }, 0],
])('the fewest tokens of %s', (_, request, tokens) => {
  expect(fewestTokens(request)).toBe(tokens);
});
