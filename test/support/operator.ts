import { readFileSync, writeFileSync } from 'node:fs';
import { expect } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { createDialer, hostAndPort } from '../../core/upstream/dialer.ts';
import { createLogger } from '../../core/util/log.ts';
import { createApi } from '../../operator/kube/api.ts';
import { loadClusterAccess } from '../../operator/kube/config.ts';
import { startOperator } from '../../operator/operator.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { NAMESPACE, render } from './chart.ts';
import { namespace, object } from './operator-fixtures.ts';

const RBAC = 'rbac.authorization.k8s.io';

/** The chart's own rules, so that the tests run the operator with the rights it is given and no more. */
function chartRules() {
  return render().find(({ kind }) => kind === 'ClusterRole').rules;
}

export function role(rules = chartRules()) {
  return { apiVersion: `${RBAC}/v1`, kind: 'ClusterRole', metadata: { name: 'modelpin' }, rules };
}

/** The chart's account for probes, and of the chart's Role the right to get its tokens. */
export function probeAccount() {
  const objects = render();
  const own = objects.find(({ kind }) => kind === 'Role');
  const metadata = { name: 'modelpin-probe', namespace: NAMESPACE };
  return [
    objects.find((each) => each.kind === 'ServiceAccount' && each.metadata.name === metadata.name),
    { ...own, metadata, rules: own.rules.filter(({ resources }) => resources.includes('serviceaccounts/token')) },
    {
      apiVersion: `${RBAC}/v1`,
      kind: 'RoleBinding',
      metadata,
      roleRef: { apiGroup: RBAC, kind: 'Role', name: metadata.name },
      subjects: [{ kind: 'ServiceAccount', name: 'modelpin', namespace: 'default' }],
    },
  ];
}

/** Makes the operator's service account, and returns the path of a kubeconfig for it. */
export async function createAccount(kubernetes, rules = chartRules()) {
  await kubernetes.apply([
    object('v1', 'ServiceAccount', 'default/modelpin'),
    role(rules),
    {
      apiVersion: `${RBAC}/v1`,
      kind: 'ClusterRoleBinding',
      metadata: { name: 'modelpin' },
      roleRef: { apiGroup: RBAC, kind: 'ClusterRole', name: 'modelpin' },
      subjects: [{ kind: 'ServiceAccount', name: 'modelpin', namespace: 'default' }],
    },
  ]);
  await kubernetes.apply([namespace(NAMESPACE), ...probeAccount()]);
  const config = JSON.parse(readFileSync(kubernetes.kubeconfig, 'utf8'));
  config.users[0].user.token = (await kubernetes.kubectl(['create', 'token', 'modelpin'])).stdout.trim();
  const path = `${kubernetes.kubeconfig}.operator`;
  writeFileSync(path, JSON.stringify(config), { mode: 0o600 });
  return path;
}

/**
 * An operator whose writes, dials and log are kept. It dials 127.0.0.1 and nothing else: `routes` maps a made-up
 * pod's `ip:port` to the URL of a server there.
 */
export async function runOperator(kubeconfig, { routes = {}, ...options } = {}) {
  const api = createApi(loadClusterAccess(kubeconfig, {}).config);
  const dialLoopback = createDialer();
  const seen = { writes: [], dials: [], lines: [] };
  const operator = await startOperator({
    api: {
      ...api,
      call(request) {
        if (request.method !== 'GET') seen.writes.push(request);
        return api.call(request);
      },
    },
    dial(endpoint) {
      const { host, port } = hostAndPort(endpoint.url);
      seen.dials.push(`${host}:${port}`);
      const url = routes[`${host}:${port}`] ?? endpoint.url;
      if (hostAndPort(url).host !== '127.0.0.1') throw new Error(`no test server stands in for ${host}:${port}`);
      return dialLoopback({ url });
    },
    log: createLogger('debug', { write: (line) => seen.lines.push(JSON.parse(line)) }),
    probeIntervalMs: 200,
    ...options,
  });
  return {
    ...seen,
    metrics: operator.metrics,
    logged: (text) => seen.lines.filter(({ msg }) => msg.includes(text)),
    /** Waits until this address has been probed several more times. */
    async probed(address, rounds = 5) {
      const count = () => seen.dials.filter((each) => each === address).length;
      const goal = count() + rounds;
      await waitFor(`probes of ${address}`, () => count() >= goal);
    },
    async stop() {
      await operator.stop();
      await api.close();
    },
  };
}

export function eventually(read) {
  return expect.poll(() => read(), { timeout: 30_000 });
}

/** Reads the cluster as its administrator. */
export function reader(kubernetes) {
  const configMap = async (namespace) =>
    (await kubernetes.get(`/api/v1/namespaces/${namespace}/configmaps?fieldSelector=metadata.name=modelpin-routes`))
      .items[0];
  const status = (plural) => async (id) => {
    const [namespace, name] = id.split('/');
    return (await kubernetes.get(`/apis/modelpin.dev/v1alpha1/namespaces/${namespace}/${plural}/${name}`)).status;
  };
  const table = async (namespace) => parseTable((await configMap(namespace)).data['table.json']);
  return {
    configMap,
    table,
    models: async (namespace) => (await table(namespace)).models.map(({ resource }) => resource),
    modelStatus: status('pinnedmodels'),
    backendStatus: status('inferencebackends'),
    async events(id) {
      const [namespace, name] = id.split('/');
      const path = `/api/v1/namespaces/${namespace}/events?fieldSelector=involvedObject.name=${name}`;
      const { items } = await kubernetes.get(path);
      return items.sort((a, b) => a.metadata.resourceVersion - b.metadata.resourceVersion).map(({ reason }) => reason);
    },
    /** What kubectl prints. Throws if it fails. */
    async kubectl(...args) {
      const { code, stdout, stderr } = await kubernetes.kubectl(args);
      if (code !== 0) throw new Error(stderr);
      return stdout;
    },
  };
}
