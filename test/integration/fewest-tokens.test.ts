// The lower bound on a prompt's tokens, against what a real Ollama counts.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { decodeChat } from '../../proxy/dialects/ollama/decode.ts';
import { fewestTokens } from '../../proxy/pipeline/prompt-size.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { toolModel } from '../../scripts/lab/tool-model.ts';
import { clientOf } from '../support/sidecar.ts';

const MODELS = {
  chatml: { gguf: toolModel({ compact: true }).gguf },
  // The least that a chat template can print: one token before each message.
  terse: { template: '{{ range .Messages }}<|im_start|>{{ .Content }}{{ end }}' },
  legacy: { template: '{{ .System }}{{ if .Prompt }}<|im_start|>{{ .Prompt }}{{ end }}<|im_end|>{{ .Response }}' },
  coder: { template: null, renderer: 'qwen3-coder', parser: 'qwen3-coder' },
};
const says = (role, content = 'x') => ({ role, content });
const many = (...messages) => [...Array(40).fill(messages).flat(), says('user')];
const call = { role: 'assistant', tool_calls: [{ function: { name: 'look', arguments: {} } }] };
const CHATS = {
  exchanges: many(says('user'), says('assistant')),
  'one role': many(says('user')),
  'empty messages': many(says('user', ''), says('assistant', '')),
  'empty questions': many(says('user', ''), says('assistant')),
  'empty answers': many(says('user'), says('assistant', '')),
  thinking: many(says('user'), { ...says('assistant'), thinking: 'hm '.repeat(10) }),
  words: [says('system', ' the'.repeat(100)), says('user', ' the'.repeat(500))],
  'a tool loop': many(call, says('tool'), says('tool', '')),
};

let ollama;
beforeAll(async () => {
  ollama = await startOllama();
  for (const [name, model] of Object.entries(MODELS)) await ollama.create(name, { gguf: tinyGguf(), ...model });
});
afterAll(() => ollama.stop());

test.each(Object.keys(MODELS))('the bound is never above the count, with the template %s', async (model) => {
  for (const [name, messages] of Object.entries(CHATS)) {
    // That template prints no calls, so modelpin refuses such a history.
    if (model === 'legacy' && name === 'a tool loop') continue;
    const body = { model, messages, truncate: false, options: { num_ctx: 8192, num_predict: 1 } };
    const { prompt_eval_count: count } = (await clientOf(ollama.url).chat(body)).body;
    const bound = fewestTokens(decodeChat(body).request);
    expect(bound, name).toBeGreaterThan(0);
    expect(bound, name).toBeLessThanOrEqual(count);
  }
});
