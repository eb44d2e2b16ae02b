import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { Ollama as Client } from 'ollama';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { callOllama } from '../../scripts/lab/ollama-api.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { run, withoutVariables } from '../../scripts/lab/process.ts';
import { killServer, startServer } from '../../scripts/lab/server.ts';
import { ROOT } from '../../scripts/launcher/paths.js';

const dir = tempDir('install');
const source = join(dir.path, 'source');

/** Neither the checkout's node_modules/.bin nor, when a Git hook runs the tests, its repository may leak in. */
const env = {
  ...withoutVariables('GIT_'),
  PATH: [
    dirname(process.execPath),
    ...process.env.PATH.split(delimiter).filter((p) => !p.includes('node_modules')),
  ].join(delimiter),
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
  // It is keyed by path, so these temporary copies would only make it grow.
  NODE_COMPILE_CACHE: undefined,
};

async function succeed(command, args, cwd) {
  const { code, stdout, stderr } = await run(command, args, { cwd, env });
  expect(code, stderr).toBe(0);
  return stdout;
}

const ORIGINS = {
  'npm pack': async () => {
    await succeed('npm', ['pack', '--pack-destination', dir.path], source);
    return join(dir.path, `${manifest.name}-${manifest.version}.tgz`);
  },
  'a Git URL': async () => `git+file://${source}`,
};

async function install(origin) {
  const home = join(dir.path, origin);
  mkdirSync(home);
  writeFileSync(join(home, 'package.json'), '{}');
  await succeed('npm', ['install', await ORIGINS[origin]()], home);
}

let ollama;
let digest;
beforeAll(async () => {
  ollama = await startOllama();
  digest = await ollama.create('tiny', { gguf: tinyGguf() });

  // A copy holds uncommitted changes too, and packing it leaves alone the dist/ that other tests are running.
  const files = await succeed('git', ['ls-files', '-z', '--cached', '--others', '--exclude-standard'], ROOT);
  for (const file of files.split('\0').filter((name) => name && existsSync(join(ROOT, name)))) {
    cpSync(join(ROOT, file), join(source, file));
  }
  const author = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
  for (const args of [['init'], ['add', '.'], [...author, 'commit', '--message=test']])
    await succeed('git', args, source);
  symlinkSync(join(ROOT, 'node_modules'), join(source, 'node_modules'));
  await Promise.all(Object.keys(ORIGINS).map(install));
}, 300_000);
afterAll(() => Promise.all([ollama?.stop(), dir.remove()]));

describe.each(Object.keys(ORIGINS))('installed from %s', (origin) => {
  const home = join(dir.path, origin);
  const bin = (name) => join(home, 'node_modules/.bin', name);

  test('it pins a model and serves it', async () => {
    writeFileSync(join(home, 'pins.yaml'), await succeed(bin('modelpin'), ['pin', 'tiny', '--url', ollama.url], home));
    const [port, adminPort] = [await freePort(), await freePort()];
    const args = ['serve', '-f', 'pins.yaml', '--port', `${port}`, '--admin-port', `${adminPort}`];
    const isReady = () => callOllama(`http://127.0.0.1:${adminPort}`, '/readyz').then(() => true);
    const sidecar = await startServer(bin('modelpin'), args, { cwd: home, env, isReady });
    onTestFinished(() => killServer(sidecar));

    const client = new Client({ host: `http://127.0.0.1:${port}` });
    expect(await client.generate({ model: 'tiny', prompt: 'hello', options: { num_predict: 8 } })).toMatchObject({
      response: expect.stringMatching(/^\w{8}$/),
      inference_provenance: { model_digest: expect.stringContaining(digest) },
    });
  });

  test('it is a kubectl plugin, and brings its CRDs', async () => {
    expect(await succeed(bin('kubectl-modelpin'), ['--version'], home)).toBe(`${manifest.version}\n`);
    expect(readFileSync(join(home, 'node_modules/modelpin/crds/pinnedmodels.yaml'), 'utf8')).toContain('PinnedModel');
  });

  test('it installs no other package, and has the licences of those in its bundles', () => {
    expect(readdirSync(join(home, 'node_modules')).filter((name) => !name.startsWith('.'))).toEqual(['modelpin']);
    const notices = readFileSync(join(home, 'node_modules/modelpin/dist/third-party-notices.txt'), 'utf8');
    for (const name of ['fastify', '@kubernetes/client-node', '@opentelemetry/api', 'find-my-way']) {
      expect(notices).toContain(readFileSync(join(ROOT, 'node_modules', name, 'LICENSE'), 'utf8').trim());
      expect(notices).toContain(`\n${name} `);
    }
    expect(notices).not.toContain('\nvitest ');
  });

  test.each(['20.20.2', '22.18.0'])('under Node %s it says which version it needs', async (version) => {
    const pretend = `data:text/javascript,Object.defineProperty(process.versions,'node',{value:'${version}'})`;
    const { code, stderr } = await run(process.execPath, ['--import', pretend, bin('modelpin'), '--version']);
    const needed = manifest.engines.node.replace('>=', '');
    expect([code, stderr]).toEqual([
      1,
      `modelpin: needs Node.js ${needed} or later, but ${process.execPath} is ${version}\n`,
    ]);
  });
});
