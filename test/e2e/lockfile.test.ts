// Models that gates deliver to empty volumes. The tests run in order, and each starts from what the last one left.
import { afterAll, beforeAll, beforeEach, expect, test } from 'vitest';
import { libraryModel } from '../support/library-model.ts';
import { pin } from '../support/operator-fixtures.ts';
import { callFrom, generate } from './support/calls.ts';
import { apply, createNamespace, get, kubectl, start, until } from './support/cluster.ts';
import { blobsOf, emptyOllama, inOllama, killGate, storeOf } from './support/empty-ollama.ts';
import { craneImage } from './support/images.ts';
import { repositoryAt, startRegistry } from './support/registry.ts';
import { REGISTRIES } from './support/release.ts';
import { startTraffic } from './support/traffic.ts';
import { INJECT, pod } from './support/workloads.ts';

const HOME = 'e2e-lockfile';
const APP = `${HOME}/app`;
const SIDECAR = 'localhost:11434';
const GREEDY = { temperature: 0, num_predict: 32 };
const [OLD, NEW, FOREIGN] = [1, 2, 3].map((seed) => libraryModel(seed));
/** No gate of the namespace has it to lend. */
const UNSEEN = libraryModel(5);
/** Too large for the volume of `cramped`. */
const LARGE = libraryModel(4, 20e6);
/** What `ollama pull` would call it, so that a pull lands on the pinned name. */
const PULLED = `main.${REGISTRIES}.svc:5000/models/chat:latest`;

let image;
let main;
let scripted;
/** What each digest answers, undisturbed. */
const texts = {};

/** As `pin --lock` writes it, and `pin --update` with an `earlier` version. */
function locked(name, [model, ...earlier], { on = name, as, from = repositoryAt('main') } = {}) {
  return pin(`${HOME}/${name}`, {
    digest: model.digest,
    ...(earlier.length > 0 && { alsoAccept: earlier.map(({ digest }) => digest) }),
    backends: [{ name: on, model: as }],
    context: { tokens: 512 },
    delivery: { manifests: [model, ...earlier].map(({ text }) => text), repositories: [from] },
  });
}
const both = (...versions) => [locked('pair', versions), locked('single', versions, { as: PULLED })];

// `latest` no longer names OLD.
const startMain = () =>
  startRegistry(
    image,
    'main',
    [OLD, NEW].map((model) => ['latest', model]),
  );

/** Its conditions, and how far each replica is. Undefined until the operator has seen this generation. */
async function statusOf(name) {
  const { metadata, status } = await get(HOME, `pinnedmodel/${name}`);
  if (status?.observedGeneration !== metadata.generation) return undefined;
  const conditions = status.conditions.map(({ type, status, reason }) => [type, status === 'True' || reason]);
  return { ...Object.fromEntries(conditions), replicas: status.targets[0].delivery };
}

async function converged(...names) {
  for (const name of names) await expect.poll(() => statusOf(name)).toMatchObject({ Ready: true, Converged: true });
}

async function ask(model) {
  const [answer] = await callFrom(APP, [generate(SIDECAR, model, { options: GREEDY })]);
  return { error: answer.error, text: answer.response, ...answer.inference_provenance };
}
const answerOf = ({ digest }) => ({ model_digest: digest, verified: 'weights' });

let loads = 0;
/** Two clients that ask without a pause, through a sidecar unless given a `host`. */
function load(model, { host, ...rest } = {}) {
  const labels = host ? {} : INJECT;
  return startTraffic(`${HOME}/load-${loads++}`, {
    labels,
    host,
    model,
    options: GREEDY,
    workers: 2,
    pauseMs: 20,
    ...rest,
  });
}

/** Fails if an answer completed with another text than that of the digest which it names. */
async function expectNoWrongAnswer(traffic, ...versions) {
  const answers = (await traffic.outcomes()).filter(({ complete }) => complete);
  expect(new Set(answers.map(({ digest, text }) => `${digest} ${text}`))).toEqual(
    new Set(versions.map(({ digest }) => `${digest} ${texts[digest]}`)),
  );
}

beforeAll(async () => {
  [image] = await Promise.all([craneImage(), createNamespace(HOME), createNamespace(REGISTRIES)]);
  [main, scripted] = await Promise.all([
    startMain(),
    startRegistry(
      image,
      'scripted',
      [OLD, UNSEEN, LARGE].map((model, index) => [`v${index}`, model]),
    ),
    start(pod(APP, { labels: INJECT })),
  ]);
});

beforeEach(({ onTestFailed }) => {
  onTestFailed(async () => {
    const gates = ['--selector=modelpin.dev/gate', '-c', 'modelpin-gate', '--prefix', '--tail=-1'];
    const log = await kubectl('logs', '-n', HOME, ...gates).catch(String);
    console.error(
      log
        .match(/^.*"msg":"(delivery|download).*$/gm)
        ?.slice(-40)
        .join('\n') ?? log.slice(-4000),
    );
  });
});

afterAll(() => kubectl('delete', 'namespaces', '--wait=false', HOME, REGISTRIES));

test('from empty volumes, a locked pin becomes Ready although its tag has moved', async () => {
  await apply(
    ...emptyOllama(`${HOME}/pair`, { replicas: 2, gate: { callers: 'Authenticated' } }),
    ...emptyOllama(`${HOME}/single`),
    ...both(OLD),
  );
  await expect.poll(async () => (await statusOf('pair'))?.replicas).toHaveLength(2);
  await converged('pair', 'single');
  await until('Ready', HOME, 'pod/pair-0', 'pod/pair-1', 'pod/single-0');
  await expect.poll(() => ask('single')).toMatchObject(answerOf(OLD));
  await expect.poll(() => ask('pair')).toMatchObject(answerOf(OLD));
  for (const name of ['pair-0', 'pair-1']) expect((await storeOf(`${HOME}/${name}`)).blobs).toEqual(blobsOf(OLD));
  texts[OLD.digest] = (await ask('single')).text;
});

test('one apply rolls two replicas, and one, under load; the old file rolls them back with the registry down', async () => {
  const token = (await kubectl('create', 'token', 'default', '-n', HOME, '--audience=modelpin.dev/gate')).trim();
  await using stack = new AsyncDisposableStack();
  const callers = await Promise.all(
    ['pair', 'single'].flatMap((name) => [load(name), load(name, { host: name, token })]),
  );
  for (const traffic of callers) stack.use(traffic);

  async function rollTo(...versions) {
    await apply(...both(...versions));
    await converged('pair', 'single');
    for (const traffic of callers) {
      const latest = async () => (await traffic.outcomes()).slice(-10).map(({ digest }) => digest);
      await expect.poll(latest).toEqual(Array(10).fill(versions[0].digest));
    }
  }
  await rollTo(NEW, OLD);
  texts[NEW.digest] = (await ask('single')).text;
  expect(texts[NEW.digest]).not.toBe(texts[OLD.digest]);
  await main.stop();
  await rollTo(OLD);

  for (const traffic of callers) {
    expect(await traffic.failures()).toEqual([]);
    await expectNoWrongAnswer(traffic, OLD, NEW);
  }
});

test('with the registry down, a wiped replica heals from its peer, and no request fails that has not begun to stream', async () => {
  await using traffic = await load('pair');
  let earlier = 0;
  async function healed(name) {
    const fromPeer = { name, state: 'Converged', source: expect.stringMatching(/^peer /) };
    await expect.poll(async () => (await storeOf(`${HOME}/${name}`)).blobs).toEqual(blobsOf(OLD));
    await expect.poll(async () => (await statusOf('pair')).replicas).toContainEqual(expect.objectContaining(fromPeer));
    await until('Ready', HOME, `pod/${name}`);
    await traffic.flows();

    // A stream that the wipe catches cannot move to the peer. Each of the two clients has at most one.
    const failures = (await traffic.failures()).slice(earlier);
    earlier += failures.length;
    expect(failures.filter(({ streaming, text, error }) => !(streaming && text && error))).toEqual([]);
    expect(failures.length).toBeLessThanOrEqual(2);
  }
  await kubectl('delete', '-n', HOME, 'pod/pair-0');
  await healed('pair-0');
  await inOllama(`${HOME}/pair-1`, 'rm -rf /store/*');
  await healed('pair-1');
  await expectNoWrongAnswer(traffic, OLD);
});

test('a moved tag, a stray pull, a delete and a corrupt blob are repaired, and a foreign model is left alone', async () => {
  const id = `${HOME}/single-0`;
  const blob = ({ weights }) => `/store/blobs/sha256-${weights}`;
  await startMain();
  const create = "cd /tmp; cat > mine.gguf; echo 'FROM ./mine.gguf' > Modelfile; ollama create mine";
  await inOllama(id, create, FOREIGN.contents[1]);
  const foreign = () => inOllama(id, `stat -c '%n %i %z' ${blob(FOREIGN)} /store/manifests/*/library/mine/latest`);
  const [before, foreignBefore] = [await storeOf(id), await foreign()];
  const isKept = ([name]) => name.startsWith('modelpin.invalid/replaced-');
  async function apartFromKept() {
    const { names, blobs } = await storeOf(id);
    return { names: Object.fromEntries(Object.entries(names).filter((entry) => !isKept(entry))), blobs };
  }
  await using viaSidecar = await load('single');
  await using direct = await load('single', { host: 'single' });

  for (const damage of [
    `ollama cp mine ${PULLED}`,
    // It needs no blob that the kept version lacks. Another gate's move looks the same, so it is left for two minutes.
    `ollama pull --insecure ${PULLED}`,
    `ollama rm ${PULLED}`,
    `cat ${blob(FOREIGN)} > ${blob(OLD)}`,
  ]) {
    await inOllama(id, damage);
    await expect.poll(apartFromKept, { message: damage, timeout: 200_000 }).toEqual(before);
    await expect.poll(() => ask('single'), { message: damage }).toMatchObject(answerOf(OLD));
  }
  await converged('single');
  for (const traffic of [viaSidecar, direct]) await expectNoWrongAnswer(traffic, OLD);
  expect(await foreign()).toBe(foreignBefore);
  const kept = Object.entries((await storeOf(id)).names).filter(isKept);
  expect(kept.map(([, digest]) => digest)).toContain(before.names['registry.ollama.ai/library/mine/latest']);
});

test('a source or a disk that fails is named in status, while the old version serves', async () => {
  const faults = [
    ['not-allowed', UNSEEN, `http://main.${HOME}.svc:5000/models/chat`, 'RegistryNotAllowed', /allowedRegistries/],
    ['lies', UNSEEN, repositoryAt('scripted', 'lies'), 'BlobMismatch', /lies\/chat: sent other bytes/],
    ['stalls', UNSEEN, repositoryAt('scripted', 'stalls'), 'SourceStalled', /stalls\/chat: .*30s/],
    ['redirects', UNSEEN, repositoryAt('scripted', 'redirects'), 'AddressForbidden', /redirects\/chat: .*127\.0\.0\.1/],
    ['full-disk', LARGE, repositoryAt('scripted'), 'DiskFull', /free/],
  ];
  const on = 'cramped';
  await apply(
    ...emptyOllama(`${HOME}/${on}`, { volume: { medium: 'Memory', sizeLimit: '8Mi' } }),
    ...faults.map(([name]) => locked(name, [OLD], { on, from: repositoryAt('scripted') })),
  );
  await converged(...faults.map(([name]) => name));
  await expect.poll(() => ask('stalls')).toMatchObject(answerOf(OLD));
  await using traffic = await load('stalls', { workers: 1, pauseMs: 200 });

  await apply(...faults.map(([name, model, from]) => locked(name, [model, OLD], { on, from })));
  for (const [name, , , reason, message] of faults) {
    const error = { reason, message: expect.stringMatching(message) };
    await expect
      .poll(() => statusOf(name), { message: name })
      .toMatchObject({ Ready: true, Converged: reason, replicas: [{ name: `${on}-0`, error }] });
    expect(await ask(name)).toMatchObject({ ...answerOf(OLD), text: texts[OLD.digest] });
  }
  expect(await traffic.failures()).toEqual([]);
  await kubectl('delete', '-n', HOME, `statefulset/${on}`, '--wait=false');
});

test('status shows a replica that is not yet Ready, whose gate is killed in a download, resumes and leaves no debris', async () => {
  const id = `${HOME}/killed-0`;
  const gateStatus = async () => (await get(HOME, 'pod/killed-0')).status.initContainerStatuses[0];
  const askedFor = async (digest) =>
    (await scripted.requests()).filter((path) => path.endsWith(`/slow/chat/blobs/sha256:${digest}`));
  await apply(
    locked('killed', [LARGE], { from: repositoryAt('scripted', 'slow') }),
    // A container's first process cannot be killed from within.
    ...emptyOllama(`${HOME}/killed`, { shareProcessNamespace: true }),
  );
  const halfway = { name: 'killed-0', state: 'Delivering', source: repositoryAt('scripted', 'slow'), percent: 50 };
  await expect.poll(() => statusOf('killed')).toMatchObject({ Converged: 'Delivering', replicas: [halfway] });
  expect(await gateStatus()).toMatchObject({ ready: false, restartCount: 0 });

  await killGate(id);
  await expect.poll(() => askedFor(LARGE.weights)).toHaveLength(2);
  await scripted.release();
  await converged('killed');
  await expect.poll(gateStatus).toMatchObject({ ready: true, restartCount: 1 });
  await expect.poll(() => ask('killed')).toMatchObject(answerOf(LARGE));

  expect(await askedFor(LARGE.blobs[0].digest)).toHaveLength(1);
  const { names, blobs } = await storeOf(id);
  expect(blobs).toEqual(blobsOf(LARGE));
  // The tag, and its second name.
  expect(Object.values(names)).toEqual([LARGE.digest, LARGE.digest]);
});
