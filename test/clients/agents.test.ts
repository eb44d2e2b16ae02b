// Coding agents, as their commands, given a base URL, a key and a model.
import { globSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { ANSWER } from '../../scripts/lab/tool-model.ts';
import { chatModel, DIRECT, ROUTES, runClient, withModels } from './lab.ts';
import { install } from './versions.ts';

const QUESTION = 'What does forecast.txt say?';
const FORECAST = { 'forecast.txt': 'Sleet in Oslo\n' };
const calls = [
  { name: 'exec_command', arguments: { cmd: 'cat forecast.txt' } },
  { name: 'read', arguments: { filePath: 'forecast.txt' } },
];
const context = { tokens: 32_768 };
const urlOf = withModels({
  tiny: { files: chatModel({ calls, compact: true }), context },
  editor: { files: chatModel({ answer: 'forecast.txt\n```\nSun in Oslo\n```\n' }), context },
});

function withInstalled(name, path) {
  const client = {};
  beforeAll(async () => {
    const folder = await install(name);
    client.program = join(folder, globSync(path, { cwd: folder })[0]);
  });
  return client;
}

/** The JSON lines that a successful run printed. */
function eventsOf({ code, stdout, stderr }) {
  expect(code, stdout + stderr).toBe(0);
  return stdout
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line));
}

describe('codex', () => {
  const codex = withInstalled('codex', 'node_modules/.bin/codex');

  test.each(ROUTES)('%s runs a command and answers', async (route) => {
    // Ollama takes Codex's search for a tool whose name is empty, and then finds that name in every call.
    const search = route === DIRECT ? 'web_search = "disabled"' : '';
    const config = `model = "tiny"
model_provider = "modelpin"
check_for_update_on_startup = false
analytics.enabled = false
${search}

[model_providers.modelpin]
name = "modelpin"
base_url = "${await urlOf(route)}/v1"
`;
    const result = await runClient([codex.program, 'exec', '--json', '--skip-git-repo-check', QUESTION], {
      files: { ...FORECAST, '.codex/config.toml': config },
    });
    const events = eventsOf(result);
    expect(
      events.filter(({ type }) => type === 'item.completed').slice(-2),
      result.stdout + result.stderr,
    ).toMatchObject([
      { item: { type: 'command_execution', aggregated_output: expect.stringContaining('Sleet in Oslo') } },
      { item: { type: 'agent_message', text: ANSWER } },
    ]);
    expect(events.at(-1).type).toBe('turn.completed');
  });
});

describe('opencode', () => {
  // Its install script, which is not run, would link this binary.
  const opencode = withInstalled('opencode', `node_modules/opencode-${process.platform}-${process.arch}/bin/opencode`);

  test.each(ROUTES)('%s reads a file and answers', async (route) => {
    const options = { baseURL: `${await urlOf(route)}/v1` };
    const config = {
      model: 'modelpin/tiny',
      provider: { modelpin: { npm: '@ai-sdk/openai-compatible', options, models: { tiny: {} } } },
    };
    const result = await runClient([opencode.program, 'run', '--format', 'json', QUESTION], {
      files: { ...FORECAST, 'opencode.json': JSON.stringify(config) },
      env: {
        OPENCODE_DISABLE_AUTOUPDATE: '1',
        OPENCODE_DISABLE_MODELS_FETCH: '1',
        OPENCODE_DISABLE_DEFAULT_PLUGINS: '1',
      },
    });
    expect(eventsOf(result).filter(({ type }) => !type.startsWith('step_'))).toMatchObject([
      { part: { tool: 'read', state: { output: expect.stringContaining('Sleet in Oslo') } } },
      { part: { text: ANSWER } },
    ]);
  });
});

describe('aider', () => {
  const aider = withInstalled('aider', 'venv/bin/aider');

  test.each(ROUTES)('%s edits a file', async (route) => {
    const quiet = ['--no-analytics', '--no-check-update', '--no-show-release-notes', '--no-show-model-warnings'];
    const { code, stdout, stderr, home } = await runClient(
      [
        aider.program,
        '--model',
        'ollama_chat/editor',
        ...quiet,
        '--no-git',
        '--message',
        'Make it sunny',
        'forecast.txt',
      ],
      { files: FORECAST, env: { OLLAMA_API_BASE: await urlOf(route) } },
    );
    expect([code, readFileSync(join(home, 'forecast.txt'), 'utf8')], stdout + stderr).toEqual([0, 'Sun in Oslo\n']);
  });
});
