import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { describe, expect, test } from 'vitest';
import manifest from '../package.json' with { type: 'json' };
import { freePort } from '../scripts/lab/ports.ts';
import { backendYaml, folderOf, MAIN, modelpin, modelYaml } from '../test/support/manifests.ts';

test('prints its version, and suggests a command', async () => {
  expect((await modelpin(['--version'])).stdout).toBe(`${manifest.version}\n`);
  expect(await modelpin(['valdate'])).toMatchObject({ code: 1, stderr: expect.stringContaining('mean validate?') });
});

test.each(['pin', 'sync', 'validate', 'status', 'top', 'inject', 'serve', 'front-proxy', 'operator'])(
  'the help of %s has examples',
  async (name) => {
    expect((await modelpin(['help', name])).stdout).toMatch(new RegExp(`^Usage: modelpin ${name} .*Example`, 's'));
  },
);

test('is quiet when its reader has left', async () => {
  const child = spawn(process.execPath, [MAIN, 'validate', '--help']);
  child.stdout.destroy();
  expect(await Promise.all([text(child.stderr), once(child, 'close')])).toEqual(['', [0, null]]);
});

describe('validate', () => {
  test('sums up files, directories and standard input in one line', async () => {
    const cwd = folderOf({ 'a.yaml': backendYaml('gpu'), 'more/b.yaml': modelYaml('b') });
    const input = modelYaml('c', { model: 'c' }, { namespace: 'ml' });
    expect(await modelpin(['validate', '-f', 'a.yaml', '-', '-f', 'more', '-n', 'ai'], { cwd, input })).toEqual({
      code: 0,
      stdout: 'valid: 1 InferenceBackend and 2 PinnedModels in 3 files, 1 warning\n',
      stderr: expect.stringMatching(/^<stdin>:9:15: warning: /),
    });
  });

  test('takes a short flag with an equals sign, as kubectl does', async () => {
    const cwd = folderOf({ 'a.yaml': backendYaml('gpu') });
    expect(await modelpin(['validate', '-f=a.yaml', '-n=ai'], { cwd })).toMatchObject({ code: 0 });
  });

  test('exits 1 with the problems and no stack', async () => {
    expect(await modelpin(['validate', '-f', '-'], { input: backendYaml('gpu', { wieght: '2' }) })).toEqual({
      code: 1,
      stdout: '',
      stderr: '<stdin>:7:3: spec.wieght: unknown field; did you mean weight?\nmodelpin: 1 error\n',
    });
  });

  test('says when it found nothing to check', async () => {
    const { code, stdout } = await modelpin(['validate', '-f', '-'], { input: 'kind: Service' });
    expect([code, stdout]).toEqual([0, 'no InferenceBackend or PinnedModel in 1 file: nothing to check\n']);
  });
});

test.each([
  [['gpt-oss:120b-cloud'], 'must be a local model'],
  [['qwen', '--service', 'ollama'], 'must be NAMESPACE/NAME'],
  [['qwen', '--service', 'ai/ollama', '-n', 'ml'], "lives in its Service's namespace, ai"],
  [['qwen', '--repository', 'r.test/a/b'], '--repository needs --lock'],
  [['qwen', '--lock', '--repository', 'r.test/a/b:latest'], 'with no tag'],
  [['qwen', 'llama', '--lock', '--repository', 'r.test/a/b'], 'for the tags of one model'],
  [['qwen', '--context', '8k'], 'must be a number'],
])('pin %j is refused before it dials', async (args, message) => {
  const result = await modelpin(['pin', ...args, '--url', `127.0.0.1:${await freePort()}`]);
  expect(result).toMatchObject({ code: 1, stdout: '', stderr: expect.stringContaining(message) });
});
