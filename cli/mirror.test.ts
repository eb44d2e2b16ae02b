import { randomBytes } from 'node:crypto';
import { afterAll, expect, test } from 'vitest';
import { digestOf } from '../core/registry/manifest.ts';
import { startRegistry } from '../scripts/lab/registry.ts';
import { startLink, startNginx } from '../test/support/link.ts';
import { backendYaml, folderOf, modelpin, modelYaml, stream } from '../test/support/manifests.ts';
import { blobOf, lockedYaml, manifestOf, scripted } from '../test/support/registry.ts';
import { planMirror } from './mirror/plan.ts';
import { command } from './mirror.ts';

const [upstream, own] = await Promise.all([startRegistry(), startRegistry()]);
afterAll(() => Promise.all([upstream.stop(), own.stop()]));
const SOURCE = upstream.repository('library/any');

const mirror = (input, ...args) =>
  modelpin(['mirror', '-f', '-', '--to', own.repository('models'), ...args], {
    input,
    env: { DOCKER_CONFIG: folderOf({}), XDG_STATE_HOME: folderOf({}) },
  });
const fetched = async (path) => Buffer.from(await (await fetch(`${own.url}/v2/models/${path}`)).arrayBuffer());
const newBlob = () => upstream.pushBlob(randomBytes(100_000));

test('every version is copied exactly and tagged, and a second run uploads nothing', async () => {
  const [config, fresh, stale] = await Promise.all([newBlob(), newBlob(), newBlob()]);
  const texts = [manifestOf(config, fresh), manifestOf(config, stale)];
  const first = await mirror(stream(lockedYaml('a', 'Tiny:Q4_K', texts, [SOURCE]), modelYaml('loose')));
  expect(first).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(`default/a: ${own.repository('models/tiny')}\n`),
  });
  expect(first.stderr).toMatch(
    /uploaded 2 blobs \(200 kB\) and 2 tags.*uploaded 1 blob \(100 kB\) and 1 tag.*loose: skipped/s,
  );
  expect(String(await fetched('tiny/manifests/Q4_K'))).toBe(texts[0]);
  for (const text of texts) expect(String(await fetched(`tiny/manifests/digest-${digestOf(text)}`))).toBe(text);
  for (const blob of [config, fresh, stale])
    expect(blobOf(await fetched(`tiny/blobs/sha256:${blob.digest}`))).toEqual(blob);

  const before = [own.log().length, upstream.log()];
  const second = await mirror(lockedYaml('a', 'Tiny:Q4_K', texts, [own.repository('models/tiny'), SOURCE]));
  expect(second).toMatchObject({ code: 0, stdout: 'Each pin already names its mirror.\n' });
  expect(own.log().slice(before[0])).not.toMatch(/POST|PUT|PATCH/);
  expect(upstream.log()).toBe(before[1]);
});

test('a pin or a version that fails stops no other, and gets no tag', async () => {
  const [good, lost, corrupt] = [await newBlob(), blobOf('lost'), blobOf(randomBytes(200_000))];
  const liar = await scripted((_, reply) => reply.end(randomBytes(corrupt.size)));
  const local = randomBytes(10);
  const store = folderOf({ [`blobs/sha256-${blobOf(local).digest}`]: local });
  const pins = [
    lockedYaml('lie', 'lie', [manifestOf(corrupt)], [liar.repository]),
    modelYaml('unlocked', { delivery: '{}' }),
    modelYaml('invalid', { delivery: '{keep: -1}' }),
    lockedYaml('half', 'half', [manifestOf(good), manifestOf(lost)], [SOURCE]),
    lockedYaml('local', 'local', [manifestOf(blobOf(local))]),
  ];
  const { code, stdout, stderr } = await mirror(stream(...pins), '--store', store);
  expect(code).toBe(1);
  expect(stdout.split('\n').slice(1)).toEqual([`  default/local: ${own.repository('models/local')}`, '']);
  expect(stderr).toMatch(/lie \w+: failed: .*a\/b: sent other bytes/);
  expect(stderr).toMatch(/unlocked: failed: \w+: its manifest is not in delivery.manifests/);
  expect(stderr).toContain('spec.delivery.keep: must be at least 0');
  expect(stderr).toMatch(/half \w+: failed: .*library\/any: answered 404/);
  expect(stderr).toContain('4 of 5 locked pins could not be mirrored in full');
  expect(String(await fetched('half/manifests/latest'))).toBe(manifestOf(good));
  expect(await fetched(`local/blobs/sha256:${blobOf(local).digest}`)).toEqual(local);
  expect(String(await fetched('lie/manifests/latest'))).toContain('UNKNOWN');
  expect(String(await fetched(`lie/blobs/sha256:${corrupt.digest}`))).toContain('BLOB_UNKNOWN');
});

/** The pin of a model that is large enough for its manifest's types to be checked first. */
async function largePin(name) {
  const layer = {
    ...(await upstream.pushBlob(randomBytes(9_000_000))),
    mediaType: 'application/vnd.ollama.image.model',
  };
  const text = manifestOf(await newBlob(), layer);
  return { text, layer, yaml: lockedYaml(name, name, [text], [SOURCE]) };
}

test('a model gets past an nginx that takes 6 MiB in a request', async () => {
  const [{ text, layer, yaml }, nginx] = await Promise.all([
    largePin('big'),
    startNginx(own.port, 'client_max_body_size 6m;'),
  ]);
  const result = await mirror(yaml, '--to', `${nginx.url}/models`);
  expect(result, result.stderr).toMatchObject({ code: 0 });
  expect(nginx.log()).toContain('too large body');
  expect(String(await fetched('big/manifests/latest'))).toBe(text);
  expect(blobOf(await fetched(`big/blobs/sha256:${layer.digest}`)).digest).toBe(layer.digest);
});

const invalid = (message) => JSON.stringify({ errors: [{ code: 'MANIFEST_INVALID', detail: { message } }] });

test.each([
  [415, 'mediaType is not supported', 'add "docker2s2" to http.compat'],
  [400, 'not one of the known layer types', "may not take Ollama's types of layer"],
])(
  'a registry that refuses the manifest with %i is explained before the weights are sent',
  async (status, words, advice) => {
    const refusal = `if ($uri ~ /manifests/) { return ${status} '${invalid(words)}'; }`;
    const link = await startLink((await startNginx(own.port, `client_max_body_size 0; ${refusal}`)).port);
    const { code, stderr } = await mirror((await largePin('refused')).yaml, '--to', link.url);
    expect(code).toBe(1);
    expect(stderr).toContain(`${link.url}/refused: answered ${status} (MANIFEST_INVALID), saying "${words}"`);
    expect(stderr).toContain(advice);
    expect(link.sent).toBeLessThan(200_000);
  },
);

test('a registry that calls a manifest invalid only for a missing blob gets the model', async () => {
  const { text, yaml } = await largePin('fussy');
  const refusal = `if ($uri ~ /manifests/sha256:${digestOf(text)}) { return 400 '${invalid('unknown blob')}'; }`;
  const nginx = await startNginx(own.port, `client_max_body_size 0; ${refusal}`);
  const before = own.log().length;
  const result = await mirror(yaml, '--to', `${nginx.url}/models`);
  expect(result).toMatchObject({ code: 0, stderr: expect.stringContaining('uploaded 2 blobs') });
  expect(String(await fetched('fussy/manifests/latest'))).toBe(text);
  expect(own.log().slice(before)).toMatch(/PUT \S+\/manifests\/(sha256:\w+).*DELETE \S+\/manifests\/\1/s);
});

test.each([
  [[], 'no pin in these files has delivery'],
  [['--to', 'models/mine'], 'Give HOST/PATH'],
  [['--to', 'own.test/models:v1'], 'Give HOST/PATH'],
  [['--to', 'own.test/Models'], 'no capitals'],
  [['--store', import.meta.dirname], 'no blobs folder'],
  [['--store', import.meta.filename], 'no blobs folder'],
  [['--registry-proxy-auth', import.meta.filename], 'give --registry-proxy too'],
  [
    ['--registry-proxy', own.url, '--registry-proxy-auth', `${import.meta.dirname}/absent`],
    'cannot read --registry-proxy-auth',
  ],
  [['--registry-auth', `${import.meta.dirname}/absent.json`], 'cannot read the registry logins'],
])('bad input is refused in words: %#', async (args, words) => {
  const quiet = command()
    .exitOverride()
    .configureOutput({ writeErr() {} });
  const all = ['-f', folderOf({ 'a.yaml': backendYaml('gpu') }), '--to', own.url, ...args];
  await expect(quiet.parseAsync(all, { from: 'user' })).rejects.toThrow(words);
});

const specOf = (model, text) => ({ model, backends: [{ digest: digestOf(text) }], delivery: { manifests: [text] } });
const [ONE, TWO] = ['1', '2'].map((text) => manifestOf(blobOf(text)));

test.each([
  ['llama3.2:3b', 'llama3.2', '3b'],
  ['registry.ollama.ai/library/mistral', 'mistral', 'latest'],
  ['hf.co/Ann/Tiny_GGUF:Q4_K_M', 'ann-tiny_gguf', 'Q4_K_M'],
  ['reg.test:5000/team/_a._b_', 'team-a-b', 'latest'],
])('%s goes to %s:%s', (model, name, tag) => {
  const { destination, versions } = planMirror(specOf(model, ONE), 'own.test/m', new Map());
  expect([destination.path, versions[0].tags]).toEqual([`m/${name}`, [`digest-${digestOf(ONE)}`, tag]]);
});

test('of two pins that want one tag, the first keeps it', () => {
  const tagged = new Map();
  const plans = [ONE, TWO, ONE].map((text) => planMirror(specOf('a:1', text), 'own.test', tagged));
  expect(plans.map(({ versions }) => versions[0].tags.includes('1'))).toEqual([true, false, true]);
  expect(plans[1].warning).toContain('the tag 1 stays');
});

test('a manifest that the pin does not name, such as a reformatted one, is not copied', () => {
  const spec = { ...specOf('a:1', ONE), delivery: { manifests: [ONE, `${ONE}\n`] } };
  const { versions, problems } = planMirror(spec, 'own.test', new Map());
  expect(versions.map(({ manifest }) => manifest.text)).toEqual([ONE]);
  expect(problems).toEqual([expect.stringContaining("hashes to none of the pin's digests")]);
});
