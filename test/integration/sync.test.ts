import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { digestOf } from '../../core/registry/manifest.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startProcess } from '../../scripts/lab/process.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { startGateOn } from '../support/gate.ts';
import { backendYaml, folderOf, MAIN, modelpin, modelYaml, stream } from '../support/manifests.ts';
import { filesOf, overwrite, weightsPath } from '../support/store.ts';

let laptop, registry, pinned, newer;
beforeAll(async () => {
  let author;
  [author, laptop, registry] = await Promise.all([startOllama(), startOllama(), startRegistry()]);
  await author.create('one', { gguf: tinyGguf({ contextLength: 512 }) });
  await author.create('two', { gguf: tinyGguf({ contextLength: 1024 }) });
  pinned = await registry.push(author, 'one', 'models/tiny');
  newer = await registry.push(author, 'two', 'models/tiny');
  await author.stop();
});
afterAll(() => Promise.all([laptop?.stop(), registry?.stop()]));

const locked = (model, manifests, spec, repository = registry.repository('models/tiny')) =>
  modelYaml(model, {
    model,
    digest: digestOf(manifests[0]),
    delivery: JSON.stringify({ manifests, repositories: [repository] }),
    ...spec,
  });
const sync = (input, ...args) => modelpin(['sync', '-f', '-', '--url', laptop.url, ...args], { input });

test('restores the digest into an empty Ollama although the tag has moved, and a second run does nothing', async () => {
  const pins = stream(backendYaml('gpu', { url: undefined, service: '{name: ollama}' }), locked('tiny', [pinned]));
  const first = await sync(pins);
  expect(first, first.stderr).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/is now at .*\n1 of 1 model synced\n$/),
  });
  expect(await laptop.digest('tiny')).toBe(digestOf(pinned));

  const before = [filesOf(laptop), registry.log()];
  for (const args of [[], ['--store', laptop.store]]) {
    expect(await sync(pins, ...args)).toMatchObject({
      code: 0,
      stdout: `tiny (default/tiny): is at ${digestOf(pinned).slice(0, 12)}\nnothing to do: 1 model in sync\n`,
    });
  }
  expect([filesOf(laptop), registry.log()]).toEqual(before);
});

test('--store finds a corrupt blob, and it is replaced', async () => {
  const pins = locked('tiny', [pinned]);
  await sync(pins);
  const whole = readFileSync(weightsPath(laptop, 'tiny'));
  overwrite(weightsPath(laptop, 'tiny'), Buffer.concat([whole.subarray(0, -4), Buffer.from('oops')]));
  expect(await sync(pins, '--store', laptop.store)).toMatchObject({ code: 0 });
  expect(readFileSync(weightsPath(laptop, 'tiny')).equals(whole)).toBe(true);
});

test('--backend chooses among digests, and a pin that does not hold fails the run but not the others', async () => {
  const backends = `[{name: gpu, digest: ${digestOf(pinned)}}, {name: cpu, digest: ${digestOf(newer)}}]`;
  const split = locked('split', [pinned, newer], { backends });
  expect(await sync(split)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('give --backend one of gpu, cpu'),
  });

  const onCpu = { backends: '[{name: cpu}]' };
  const others = [
    modelYaml('unlocked', onCpu),
    locked('bare', [pinned], { ...onCpu, delivery: '{}' }),
    modelYaml('elsewhere', { model: 'elsewhere' }),
  ];
  const { code, stderr } = await sync(stream(split, ...others), '--backend', 'cpu');
  expect(code).toBe(1);
  expect(stderr).toMatch(
    /qwen is not on the server.*--lock.*\nbare .*NoManifest.*\nmodelpin: 2 of 3 models off the pin\n$/,
  );
  expect(await laptop.digest('split')).toBe(digestOf(newer));
});

test("a gate's address is refused with advice", async () => {
  const { port } = await startGateOn(laptop.url, { models: [{ digest: digestOf(pinned) }] });
  const input = locked('gated', [pinned]);
  expect(await modelpin(['sync', '-f', '-', '--url', `127.0.0.1:${port}`], { input })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("give Ollama's own port"),
  });
});

test('Ctrl-C ends a download that hangs', async () => {
  const port = await freePort();
  const asked = Promise.withResolvers();
  const silent = createServer(() => asked.resolve()).listen(port, '127.0.0.1');
  onTestFinished(() => silent.close().closeAllConnections());
  const absent = pinned.replace(/sha256:\w{64}/, `sha256:${'0'.repeat(64)}`);
  const dir = folderOf({ 'a.yaml': locked('slow', [absent], {}, `http://127.0.0.1:${port}/a/b`) });
  const names = () => filesOf(laptop).map(([path]) => path);
  const before = names();

  const child = startProcess(process.execPath, [MAIN, 'sync', '-f', dir, '--url', laptop.url]);
  await asked.promise;
  child.signal('SIGINT');
  expect(await child.exited).toBe(130);
  expect(child.output()).toMatch(/modelpin: interrupted; run it again to finish\n$/);
  await expect.poll(names).toEqual(before);
});
