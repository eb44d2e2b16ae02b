import { expect, test } from 'vitest';
import { askForUsage, usageRemover } from './stream-usage.ts';

test.each([
  [{ stream: true }, { stream_options: { include_usage: true } }],
  [{ stream: true, Stream_Options: { Include_Usage: false } }, { Stream_Options: { Include_Usage: true } }],
  [{ stream: true, stream_options: { include_usage: true } }, undefined],
  [{ stream: true, stream_options: 'yes' }, undefined],
  [{ stream: false }, undefined],
])('%j is changed by %j', (given, changes) => {
  const body = structuredClone(given);
  expect([askForUsage('/v1/completions', body), body]).toEqual([changes !== undefined, { ...given, ...changes }]);
});

test("takes out the counts wherever the stream is cut, and nothing of the model's text or of an error", () => {
  const event = (fields) => `data: ${JSON.stringify(fields)}\n\n`;
  const choices = [{ text: '\u2028data: "choices":[],"usage":{}\n\n' }];
  const usage = { prompt_tokens: 0 };
  const text = `${event({ choices, usage })}${event({ choices: [], usage })}{"error":"cut"}`;
  for (let size = 1; size <= text.length; size++) {
    const remove = usageRemover();
    let shown = '';
    for (let at = 0; at < text.length; at += size) shown += remove(text.slice(at, at + size));
    expect(shown + remove('', true)).toBe(`${event({ choices })}{"error":"cut"}`);
  }
});
