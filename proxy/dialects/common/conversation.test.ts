import { expect, test } from 'vitest';
import { resultOf, toHistory, toMessage } from './conversation.ts';

const calling = (...calls) =>
  toMessage('assistant', [{ toolCalls: calls.map(([id, name]) => ({ id, name, arguments: {} })) }]);
const result = (id, name) => resultOf(id, [{ text: `of ${id}` }], name);
const results = (messages) =>
  toHistory(messages).flatMap(({ role, toolName, text }) => (role === 'tool' ? `${toolName} ${text}` : []));

test("an assistant's turn becomes one message, and a user's stay apart", () => {
  const user = { role: 'user', text: 'Hi' };
  const turn = [{ thinking: 'Hm' }, { text: 'One' }, { text: 'Two' }].map((part) => toMessage('assistant', [part]));
  expect(toHistory([user, user, ...turn, calling(['a', 'sun'])])).toEqual([
    user,
    user,
    { role: 'assistant', text: 'One\n\nTwo', thinking: 'Hm', toolCalls: [{ id: 'a', name: 'sun', arguments: {} }] },
  ]);
});

test('results take the names and the order of their calls', () => {
  const history = [calling(['a', 'sun'], ['b', 'sun'], ['c', 'rain']), result('c'), result('b'), result('a', 'other')];
  expect(results(history)).toEqual(['sun of a', 'sun of b', 'rain of c']);
});

test('an id that is used again means the latest call', () => {
  expect(results([calling(['0', 'sun']), result('0'), calling(['0', 'rain']), result('0')])).toEqual([
    'sun of 0',
    'rain of 0',
  ]);
});

test('a result with no call before it keeps the name that it was given, if any', () => {
  expect(results([result('a', 'sun'), result('b'), result(undefined)])).toEqual([
    'sun of a',
    'undefined of b',
    'undefined of undefined',
  ]);
});
