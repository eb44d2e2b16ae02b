import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { DIALECT_TABLE } from '../../test/support/dialect-table.ts';
import { exchangeLines } from '../../test/support/lines.ts';
import { anyText, forAll } from '../../test/support/property.ts';
import { textsOf } from '../../test/support/request-arbitraries.ts';
import { done, startScripted, token } from '../../test/support/scripted-ollama.ts';
import { scratch } from '../../test/support/serve.ts';
import { startProxy } from '../../test/support/sidecar.ts';

async function start() {
  const ollama = await startScripted();
  const socket = join(scratch().path, 'lines.sock');
  const proxy = await startProxy({ backends: { only: { url: ollama.url } }, model: { default: true } }, { socket });
  return { ollama, proxy: { ...proxy, socket } };
}

const filled = anyText().map((text) => `x${text}`);
const tokens = fc.tuple(filled, fc.array(anyText())).map((pieces) => pieces.flat());

// Each row is held to the backend's own answer, so a route's streamed and whole encodings agree with each other.
test.each(DIALECT_TABLE.filter(({ embeds }) => !embeds))('$name carries any prompt and any answer', async (row) => {
  const { ollama, proxy } = await start();
  const reasons = row.refusesCuts ? fc.constant('stop') : fc.constantFrom('stop', 'length');
  const check = async (prompt, pieces, done_reason) => {
    ollama.answer = ({ body: { model }, end }) => end(...pieces.map(token), done({ model, done_reason }));
    expect(await row.send(proxy, { prompt, maxTokens: 64 })).toMatchObject({
      completed: true,
      text: pieces.join(''),
      cut: done_reason === 'length',
    });
    expect(textsOf(ollama.prompts().at(-1).body)).toContain(prompt);
  };
  await forAll([filled, tokens, reasons], check, 25);
});

test('the socket answers any JSON with one line, and never fails itself', async () => {
  const { proxy } = await start();
  const value = fc.oneof(fc.jsonValue({ maxDepth: 1 }), filled, fc.nat());
  const line = fc.record({ prompt: value, max_tokens: value, model: value, backend: value }, { requiredKeys: [] });
  const check = async (json) => {
    const replies = await exchangeLines(proxy.socket, `${JSON.stringify(json)}\n`);
    const outcomes = replies.map((reply) => JSON.parse(reply)).map(({ code, text }) => code ?? text);
    expect(outcomes).toEqual([expect.stringMatching(/^(ok|invalid_request|model_not_pinned)$/)]);
  };
  await forAll([fc.oneof(line, value)], check, 100);
});
