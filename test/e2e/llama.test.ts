// Real llama-server behind injected gates. The router's tests run in order, and the last one stops the registry.
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { libraryModel } from '../support/library-model.ts';
import { conditions, pin } from '../support/operator-fixtures.ts';
import { callFrom, generate } from './support/calls.ts';
import { apply, createNamespace, get, kubectl, start, until } from './support/cluster.ts';
import { emptyOllama } from './support/empty-ollama.ts';
import { craneImage, llamaImage } from './support/images.ts';
import { LLAMA_SHAPES, llamaPod, lockedModel, ROUTER, settingsOfPlain } from './support/llama-shapes.ts';
import { weights } from './support/ollama.ts';
import { repositoryAt, startRegistry } from './support/registry.ts';
import { REGISTRIES } from './support/release.ts';
import { startTraffic } from './support/traffic.ts';
import { INJECT, pod } from './support/workloads.ts';

const HOME = 'e2e-llama';
const APP = `${HOME}/app`;
const SIDECAR = 'localhost:11434';
const GREEDY = { temperature: 0, num_predict: 32 };
const SHAPES = Object.keys(LLAMA_SHAPES);
/** OLD has the bytes of `tiny.gguf` in the ConfigMap `weights`. */
const [OLD, OTHER, NEW] = [1, 2, 4].map((seed) => lockedModel(seed));
const IN_OLLAMA = libraryModel(3);
const REPOSITORY = repositoryAt('llama');

let registry;

/** A pin that is called as its backend. With `earlier` versions, it is as `pin --update` writes it. */
function locked(name, [model, ...earlier], repositories = []) {
  return pin(`${HOME}/${name}`, {
    digest: model.digest,
    ...(earlier.length > 0 && { alsoAccept: earlier.map(({ digest }) => digest) }),
    backends: [{ name }],
    context: { tokens: 512, defaultOutputTokens: 8 },
    delivery: { manifests: [model, ...earlier].map(({ text }) => text), repositories },
  });
}

/** Undefined until the operator has seen this generation. */
async function conditionsOf(name) {
  const { metadata, status } = await get(HOME, `pinnedmodel/${name}`);
  return status?.observedGeneration === metadata.generation ? conditions(status) : undefined;
}

const converged = (name) =>
  expect.poll(() => conditionsOf(name)).toMatchObject({ Ready: 'True Verified', Converged: 'True Converged' });
const ask = async (host, model) => (await callFrom(APP, [generate(host, model, { options: GREEDY })]))[0];
const answerOf = ({ digest }) => ({ status: 200, inference_provenance: { model_digest: digest, verified: 'weights' } });

/** Two clients that ask through a sidecar with hardly a pause, every other time for a stream. */
const load = (model) =>
  startTraffic(`${HOME}/load-${model}`, { labels: INJECT, model, options: GREEDY, workers: 2, pauseMs: 20 });

function comesToAnswerFrom(traffic, { digest }) {
  const latest = async () => (await traffic.outcomes()).slice(-10).map((outcome) => outcome.digest);
  return expect.poll(latest).toEqual(Array(10).fill(digest));
}

beforeAll(async () => {
  // Another file's may still be going.
  await kubectl('delete', 'namespace', REGISTRIES, '--ignore-not-found');
  const [image, crane] = await Promise.all([
    llamaImage(),
    craneImage(),
    // Most of these pods run as root, as llama.cpp's image does.
    createNamespace(HOME, { 'pod-security.kubernetes.io/enforce': 'baseline' }),
    createNamespace(REGISTRIES),
  ]);
  await apply(
    weights(HOME),
    settingsOfPlain(HOME),
    ...SHAPES.map((name) => locked(name, [OLD])),
    ...SHAPES.flatMap((name) => llamaPod(`${HOME}/${name}`, image, LLAMA_SHAPES[name](image))),
  );
  const tags = [OLD, OTHER, NEW, IN_OLLAMA].map((model, at) => [`v${at}`, model]);
  [registry] = await Promise.all([startRegistry(crane, 'llama', tags), start(pod(APP, { labels: INJECT }))]);
  await apply(
    locked('router', [OLD], [REPOSITORY]),
    ...llamaPod(`${HOME}/router`, image, ROUTER, { presetOptions: { parallel: '2' } }),
  );
}, 600_000);

beforeEach(({ onTestFailed }) => {
  onTestFailed(async () => {
    const servers = ['--selector=modelpin.dev/gate', '--all-containers', '--prefix', '--tail=15', '--ignore-errors'];
    console.error(await kubectl('logs', '-n', HOME, ...servers).catch(String));
  });
});

afterAll(async () => {
  await kubectl('delete', 'namespace', '--wait=false', HOME);
  await kubectl('delete', 'namespace', REGISTRIES);
});

describe('started with one model', () => {
  test.each(SHAPES)('a pod shaped as %s makes it is gated by the label alone', async (name) => {
    const host = `${name}:11434`;
    await until('Ready', HOME, `pod/${name}`);
    await converged(name);
    await expect.poll(() => ask(host, name)).toMatchObject(answerOf(OLD));
    await expect.poll(() => ask(SIDECAR, name)).toMatchObject(answerOf(OLD));

    const { status } = await get(HOME, `pod/${name}`);
    const statuses = [...status.initContainerStatuses, ...status.containerStatuses];
    expect(statuses.filter(({ restartCount }) => restartCount > 0)).toEqual([]);
    const [tooLong, roundTheGate] = await callFrom(APP, [
      generate(host, name, { prompt: 'x'.repeat(600) }),
      { url: `http://${status.podIP}:21434/health`, method: 'GET' },
    ]);
    expect([tooLong.status, roundTheGate.error]).toEqual([413, 'ECONNREFUSED']);
    const metrics = await kubectl('get', '--raw', `/api/v1/namespaces/${HOME}/services/${name}:11434/proxy/metrics`);
    expect(metrics).toContain('llamacpp:prompt_tokens_total');
  });

  test('a pin of other files is Stalled, and nothing answers for it', async () => {
    await apply(locked('llmkube', [OTHER]));
    await expect
      .poll(() => conditionsOf('llmkube'))
      .toMatchObject({ Ready: 'False FilesMismatch', Stalled: 'True FilesMismatch' });
    const answer = await ask(`${(await get(HOME, 'pod/llmkube')).status.podIP}:8080`, 'llmkube');
    expect([answer.status, answer.response]).toEqual([503, undefined]);
    await kubectl('delete', 'pods', '-n', HOME, '--wait=false', ...SHAPES);
  });
});

describe('a router', () => {
  test('with an empty volume becomes Ready from a lock', async () => {
    await until('Ready', HOME, 'pod/router');
    await converged('router');
    await expect.poll(() => ask(SIDECAR, 'router')).toMatchObject(answerOf(OLD));
  });

  test('takes over from an Ollama under one pin, and gives way again, with no failed request', async () => {
    const scale = (replicas) => kubectl('scale', '-n', HOME, 'statefulset/ollama', `--replicas=${replicas}`);
    await apply(
      ...emptyOllama(`${HOME}/ollama`, { terminationGracePeriodSeconds: 30 }),
      pin(`${HOME}/mixed`, {
        digest: undefined,
        backends: [
          { name: 'ollama', digest: IN_OLLAMA.digest, priority: 1 },
          { name: 'router', digest: OTHER.digest, priority: 2 },
        ],
        context: { tokens: 512 },
        delivery: { manifests: [IN_OLLAMA.text, OTHER.text], repositories: [REPOSITORY] },
      }),
    );
    await expect.poll(() => ask(SIDECAR, 'mixed')).toMatchObject(answerOf(IN_OLLAMA));
    await converged('mixed');

    await using traffic = await load('mixed');
    await comesToAnswerFrom(traffic, IN_OLLAMA);
    await scale(0);
    await comesToAnswerFrom(traffic, OTHER);
    await scale(1);
    await comesToAnswerFrom(traffic, IN_OLLAMA);
    expect(await traffic.failures()).toEqual([]);
    await kubectl('delete', '-n', HOME, '--wait=false', 'pinnedmodel/mixed', 'statefulset/ollama');
  });

  test('rolls under streaming load, and the old file rolls it back with the registry down', async () => {
    await using traffic = await load('router');
    async function rollTo(...versions) {
      await apply(locked('router', versions, [REPOSITORY]));
      await converged('router');
      await comesToAnswerFrom(traffic, versions[0]);
    }
    await comesToAnswerFrom(traffic, OLD);
    await rollTo(NEW, OLD);
    await registry.stop();
    await rollTo(OLD);

    expect(await traffic.failures()).toEqual([]);
    const texts = Map.groupBy(await traffic.outcomes(), ({ digest }) => digest);
    const [old, next] = [OLD, NEW].map(({ digest }) => [...new Set(texts.get(digest).map(({ text }) => text))]);
    expect([texts.size, old.length, next.length]).toEqual([2, 1, 1]);
    expect(next).not.toEqual(old);
    const { status } = await get(HOME, 'pod/router');
    expect(status.containerStatuses).toMatchObject([{ restartCount: 0 }]);
  });
});
