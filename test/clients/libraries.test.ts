// Frameworks and SDKs, given a base URL, a key and a model. Their code is in programs/.
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { ANSWER } from '../../scripts/lab/tool-model.ts';
import { chatModel, DIRECT, embeddingModel, ROUTES, runClient, withModels } from './lab.ts';
import { FROM_NPM, install } from './versions.ts';

const OSLO = { city: 'Oslo' };
// All but the first are what the libraries call the tool that takes a structured answer.
const calls = ['weather', 'Place', 'final_result', 'json', 'json_tool_call'].map((name) => ({ name, arguments: OSLO }));
const willing = chatModel({ calls, json: [OSLO] });
const embedder = embeddingModel({ contextLength: 512 });
const urlOf = withModels({
  tiny: { files: willing, context: { tokens: 16_384 } },
  reluctant: { files: chatModel({ calls, reluctant: true }), context: { tokens: 16_384 } },
  small: { files: willing, context: { tokens: 512 } },
  native: { files: willing, context: { tokens: 512, overflowErrors: 'Native' } },
  embedder: { files: embedder, context: { tokens: 512 } },
  cutting: { files: embedder, context: { tokens: 512, truncateEmbeddings: true } },
});

const place = { value: OSLO };
const raises = (name) => ({ raised: expect.arrayContaining([name]) });
const loop = { title: 'completes a tool loop', task: 'loop', result: { value: ANSWER, asked: ['Oslo'] } };
const structured = { title: 'gets a structured answer', task: 'structured', result: place };
const forced = { title: 'forces a call', task: 'forced', result: place };
const named = { title: 'forces a call of one tool', task: 'named', result: place };
const query = { task: 'query', result: { value: { answer: ANSWER, sources: 2 } } };
/** Ollama ignores `tool_choice`, so this can only pass through modelpin. */
const reluctantly = (check) => ({
  ...check,
  title: `${check.title} from a reluctant model`,
  model: 'reluctant',
  needsModelpin: true,
});
const overflow = (model, error) => ({
  title: `raises ${error} on an overflow`,
  task: 'overflow',
  model,
  needsModelpin: true,
  result: raises(error),
});
const on = (apis, ...checks) => apis.flatMap((api) => checks.map((check) => ({ api, model: 'tiny', ...check })));

const CHECKS = {
  anthropic: on(['Anthropic'], loop),
  instructor: on(['OpenAI', 'Anthropic'], structured, reluctantly(structured)),
  langchain: [
    ...on(['Ollama', 'OpenAI', 'Anthropic'], loop, structured, forced, named),
    ...on(['OpenAI', 'Anthropic'], reluctantly(forced), reluctantly(named), overflow('native', 'ContextOverflowError')),
  ],
  litellm: [
    ...on(['Ollama', 'OpenAI', 'Anthropic'], loop, structured),
    ...on(['OpenAI', 'Anthropic'], overflow('small', 'ContextWindowExceededError')),
  ],
  llamaindex: on(
    ['Ollama'],
    { ...query, title: 'indexes and queries at its default chunk size', model: 'cutting' },
    {
      ...query,
      title: 'is told of truncateEmbeddings where it is off',
      model: 'embedder',
      needsModelpin: true,
      result: { message: expect.stringContaining('truncateEmbeddings') },
    },
  ),
  pydantic: [
    ...on(['Ollama', 'OpenAI', 'Responses', 'Anthropic'], loop, structured),
    ...on(['OpenAI', 'Responses', 'Anthropic'], reluctantly(structured)),
  ],
  vercel: on(
    ['OpenAI', 'Responses', 'Anthropic'],
    loop,
    structured,
    forced,
    named,
    reluctantly(forced),
    reluctantly(named),
  ),
};

async function commandOf(name) {
  const folder = await install(name);
  const program = join(import.meta.dirname, 'programs', `with_${name}`);
  if (!(name in FROM_NPM)) return [join(folder, 'venv/bin/python'), `${program}.py`];
  // Node looks for a program's imports beside it.
  copyFileSync(`${program}.js`, join(folder, 'program.mjs'));
  return [process.execPath, join(folder, 'program.mjs')];
}

describe.each(Object.keys(CHECKS))('%s', (name) => {
  let command;
  beforeAll(async () => {
    command = await commandOf(name);
  });

  describe.each(ROUTES)('%s', (route) => {
    const checks = CHECKS[name].filter(({ needsModelpin }) => route !== DIRECT || !needsModelpin);
    // These libraries take seconds to load, so one process runs all the checks.
    let results;
    async function runAll() {
      const cases = JSON.stringify(checks.map(({ api, task, model }) => [api, task, model]));
      const { code, stdout, stderr } = await runClient([...command, await urlOf(route), cases]);
      expect(code, stderr).toBe(0);
      return JSON.parse(stdout.trim().split('\n').at(-1));
    }

    test.each(checks.map(({ api, title, result }, index) => [api, title, result, index]))(
      '%s API: %s',
      async (_api, _title, expected, index) => {
        results ??= runAll();
        const result = (await results)[index];
        expect(result, result.message).toMatchObject(expected);
      },
    );
  });
});
