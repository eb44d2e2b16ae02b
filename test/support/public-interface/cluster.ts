// What a built checkout's operator makes of a release's resources, on a real API server.
import { request } from 'undici';
import { onTestFinished } from 'vitest';
import { startKubernetes } from '../../../scripts/lab/kubernetes.ts';
import { freePort } from '../../../scripts/lab/ports.ts';
import { startProcess } from '../../../scripts/lab/process.ts';
import { render } from '../chart.ts';
import { namespace, service } from '../operator-fixtures.ts';
import { IMAGE, injectedPods, modelpin, program } from './commands.ts';
import { describeMetrics, describeTable, shapeOf } from './facts.ts';
import { startBackend } from './traffic.ts';

/** Each `url` becomes a scripted server's, and the Service has no replicas, so the operator dials nothing else. */
export async function startCluster(root, release) {
  const [kubernetes, { url }, { pods }] = await Promise.all([
    startKubernetes(),
    startBackend(),
    injectedPods(root, release),
  ]);
  onTestFinished(kubernetes.stop);
  await kubernetes.installCrds();
  const resources = release.resources.map((each) =>
    each.spec.url ? { ...each, spec: { ...each.spec, url: each.spec.url.replace(/^\w+:\/\/[^/]+/, url) } } : each,
  );
  const hooks = render().filter(({ kind }) => kind === 'MutatingWebhookConfiguration');
  const placed = pods.filter(({ metadata }) => metadata.namespace);
  await kubernetes.apply([namespace('ai'), namespace('apps'), service('ai/ollama'), ...resources, ...placed, ...hooks]);

  const [health, webhook] = [await freePort(), await freePort()];
  const operator = startProcess(process.execPath, [
    ...program(root, 'operator'),
    `--kubeconfig=${kubernetes.kubeconfig}`,
    '--namespace=default',
    `--health-port=${health}`,
    `--webhook-port=${webhook}`,
    '--allowed-hosts=127.0.0.1',
    '--allowed-registries=127.0.0.1:5000',
    IMAGE,
  ]);
  onTestFinished(operator.stop);

  /** The texts of the namespace's tables, by their keys. */
  async function tableTexts() {
    const data = async (name) => (await kubernetes.get(`/api/v1/namespaces/ai/configmaps/${name}`)).data;
    return { ...(await data('modelpin-routes')), ...(await data('modelpin-gates')) };
  }
  return {
    kubernetes,
    resources,
    tableTexts,
    tables: async () =>
      Object.assign(...Object.entries(await tableTexts()).map(([key, text]) => describeTable(key, JSON.parse(text)))),
    metrics: async () => describeMetrics(await (await request(`http://127.0.0.1:${health}/metrics`)).body.text()),
    async status() {
      const { stdout } = await modelpin(root, 'status', '-A', '--output=json', `--kubeconfig=${kubernetes.kubeconfig}`);
      const report = JSON.parse(stdout);
      const keys = (part) => Object.keys(report[part]).map((key) => `has ${key}`);
      return { report: shapeOf(report, ''), sidecars: keys('sidecars') };
    },
  };
}
