// Bad changes to a gated StatefulSet, which must stop at its first pod.
import { afterAll, beforeAll, expect, test } from 'vitest';
import { kstatus } from '../support/kstatus.ts';
import { conditions } from '../support/operator-fixtures.ts';
import { apply, createNamespace, get, kubectl, settings, until } from './support/cluster.ts';
import { emptyOllama } from './support/empty-ollama.ts';

const HOME = 'e2e-rollouts';

function server({ image = settings.newOllamaImage, label = 'ollama' } = {}) {
  const [backend, service, set] = emptyOllama(`${HOME}/ollama`, { replicas: 2 });
  backend.spec.runtimeVersion = '0.24.0';
  set.spec.template.metadata.labels['modelpin.dev/gate'] = label;
  set.spec.template.spec.containers[0].image = image;
  return [backend, service, set];
}

const backend = () => get(HOME, 'inferencebackend/ollama');

async function pods() {
  const { items } = await get(HOME, 'pods');
  const isReady = ({ status }) => status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True');
  return items.map((pod) => ({ uid: pod.metadata.uid, ready: isReady(pod) }));
}

beforeAll(async () => {
  await createNamespace(HOME);
  await apply(...server());
  await kubectl('rollout', 'status', '-n', HOME, 'statefulset/ollama', '--timeout=240s');
  await until('Ready', HOME, 'inferencebackend/ollama');
});

afterAll(() => kubectl('delete', 'namespaces', '--wait=false', HOME));

test.each([
  ['an image outside runtimeVersion', { image: settings.ollamaImage }, 'GateHeldBack'],
  ['a misspelt label', { label: 'olama' }, 'GateMislabelled'],
])('%s stops the rollout at its first pod, with an Event', async (_, change, reason) => {
  const [first] = await pods();
  await apply(...server(change));
  await expect.poll(async () => conditions((await backend()).status).Degraded).toBe(`True ${reason}`);
  expect(kstatus(await backend())).not.toBe('Current');
  // The gate says this when it refuses a probe although Ollama is up.
  const log = () => kubectl('logs', '-n', HOME, 'ollama-1', '-c', 'modelpin-gate').catch(String);
  await expect.poll(log).toContain('not ready: ');
  expect(await pods()).toMatchObject([first, { ready: false }]);
  expect((await get(HOME, 'events')).items.map((event) => event.reason)).toContain(reason);

  await apply(...server());
  // A StatefulSet may wait for ever for the pod that is not Ready.
  await kubectl('delete', '-n', HOME, 'pod/ollama-1', '--ignore-not-found');
  await expect.poll(pods).toMatchObject([first, { ready: true }]);
  await expect.poll(async () => kstatus(await backend())).toBe('Current');
});
