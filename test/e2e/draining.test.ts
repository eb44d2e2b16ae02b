// Gated pods come and go, and no answer is cut off.

import { afterAll, beforeAll, describe, expect, inject, test } from 'vitest';
import { waitFor } from '../../scripts/lab/wait.ts';
import { backend, object, pin, service } from '../support/operator-fixtures.ts';
import { callFrom, generate } from './support/calls.ts';
import { apply, createNamespace, get, kubectl, start, until } from './support/cluster.ts';
import { ollamaSet, weights } from './support/ollama.ts';
import { startTraffic } from './support/traffic.ts';
import { INJECT, nodeContainer, pod } from './support/workloads.ts';

const SPACE = 'e2e-draining';
const BARE = `${SPACE}/bare`;
const TOKENS = 1000;
const { tiny } = inject('digests');

const logOf = (name, container, ...flags) => kubectl('logs', '-n', SPACE, name, '-c', container, ...flags);

/** A gated Ollama's pod template, and what makes it serve the model `name`. */
function gated(name) {
  const { metadata, spec } = ollamaSet(name, 1).spec.template;
  const id = `${SPACE}/${name}`;
  const context = { tokens: 4096, maxOutputTokens: TOKENS, defaultOutputTokens: 8 };
  return {
    metadata: { labels: { ...metadata.labels, 'modelpin.dev/gate': name } },
    spec: { ...spec, terminationGracePeriodSeconds: 120 },
    resources: [
      backend(id, { service: { name }, concurrency: 2, gate: {} }),
      service(id, { selector: { app: name } }),
      pin(id, { digest: tiny, backends: [{ name, model: 'tiny' }], context }),
    ],
  };
}

/** Runs in a pod. Reads one stream after another until it is refused, and logs each one's status and last line. */
async function readStreams({ url, body }) {
  for (let ok = true; ok; ) {
    const response = await fetch(url, { method: 'POST', body: JSON.stringify(body) });
    console.log(response.status);
    console.log((await response.text()).trim().split('\n').at(-1));
    ok = response.ok;
  }
}

/** Runs beside Ollama, and ends when the kubelet has called it. */
function awaitHook() {
  require('node:http')
    .createServer((request, response) => {
      console.log(`own hook ${request.url}`);
      response.end(() => process.exit());
    })
    .listen(8080);
}

beforeAll(async () => {
  await createNamespace(SPACE);
  await apply(weights(SPACE));
  await start(pod(BARE));
});

afterAll(() => kubectl('delete', 'namespace', '--wait=false', SPACE));

describe.concurrent('a pod that is deleted during a stream', () => {
  test.for([
    { name: 'no-hook' },
    {
      name: 'exec-hook',
      preStop: { exec: { command: ['sh', '-ec', 'ollama list; echo own hook /bye > /proc/1/fd/1'] } },
      witness: 'ollama',
    },
    { name: 'http-hook', preStop: { httpGet: { port: 8080, path: '/bye' } }, witness: 'app' },
  ])('finishes it, with $name of its own', async ({ name, preStop, witness }, { expect }) => {
    const { metadata, spec, resources } = gated(name);
    if (preStop) spec.containers[0].lifecycle = { preStop };
    if (witness === 'app') spec.containers.push(nodeContainer(awaitHook));
    await apply(...resources);
    await start(object('v1', 'Pod', `${SPACE}/${name}`, { spec }, metadata));
    const host = `${(await get(SPACE, `pod/${name}`)).status.podIP}:11434`;
    const statusOf = async (model) => (await callFrom(BARE, [generate(host, model)]))[0].status;
    await expect.poll(() => statusOf(name)).toBe(200);

    // A paused runner keeps a stream open for as long as the test needs.
    // The brackets keep the script from finding itself.
    const runner = "$(grep -ls 'runne[r]' /proc/[0-9]*/cmdline | cut -d/ -f3)";
    const signalRunner = (signal) =>
      kubectl('exec', '-n', SPACE, name, '-c', 'ollama', '--', 'sh', '-c', `kill -${signal} ${runner}`);
    const reader = `${name}-reader`;
    const call = generate(host, name, { stream: true, options: { num_predict: TOKENS } });
    await apply(pod(`${SPACE}/${reader}`, { containers: [nodeContainer(readStreams, call)] }));
    const readerLines = async () => (await logOf(reader, 'app')).trim().split('\n');
    async function pauseInStream() {
      await readerLines();
      await signalRunner('STOP');
      const lines = await readerLines();
      if (lines.at(-1) === '200') return lines;
      await signalRunner('CONT');
      return undefined;
    }
    const paused = await waitFor('a stream to be paused', pauseInStream, 120_000);

    const wholeLog = logOf(name, witness ?? 'ollama', '--follow');
    await kubectl('delete', 'pod', '-n', SPACE, name, '--wait=false');
    // The drain's delay is over when a new caller is turned away before its model is looked up.
    await expect.poll(() => statusOf('unpinned')).toBe(503);
    expect(await readerLines()).toEqual(paused);
    expect(await logOf(name, witness ?? 'ollama')).not.toContain('own hook');
    await signalRunner('CONT');

    // Well before the grace period is over.
    await kubectl('wait', '--for=delete', '--timeout=80s', '-n', SPACE, `pod/${name}`);
    const last = (await readerLines())[paused.length];
    expect(JSON.parse(last)).toMatchObject({ done: true, eval_count: TOKENS });
    expect((await wholeLog).includes('own hook /bye')).toBe(Boolean(preStop));
  });
});

test('a rolling restart of two gated replicas under streaming load breaks no stream', async () => {
  const { resources, ...template } = gated('pair');
  const selector = { matchLabels: { app: 'pair' } };
  const strategy = { rollingUpdate: { maxSurge: 0, maxUnavailable: 1 } };
  await apply(
    ...resources,
    object('apps/v1', 'Deployment', `${SPACE}/pair`, { spec: { replicas: 2, selector, strategy, template } }),
  );
  const rollout = (verb) => kubectl('rollout', verb, '-n', SPACE, 'deployment/pair');
  await rollout('status');
  await until('Ready', SPACE, 'pinnedmodel/pair');
  const old = (await get(SPACE, 'pods', '--selector=app=pair')).items.map(({ metadata }) => `pod/${metadata.name}`);
  expect(old).toHaveLength(2);

  const load = { model: 'pair', workers: 2, options: { num_predict: 300 } };
  await using withSidecar = await startTraffic(`${SPACE}/with-sidecar`, { ...load, labels: INJECT });
  await using direct = await startTraffic(`${SPACE}/direct`, { ...load, host: `pair.${SPACE}` });
  await rollout('restart');
  await rollout('status');
  await kubectl('wait', '--for=delete', '--timeout=80s', '-n', SPACE, ...old);

  for (const traffic of [withSidecar, direct]) {
    await traffic.flows();
    expect(await traffic.failures()).toEqual([]);
  }
});
