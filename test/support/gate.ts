import { onTestFinished } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { createLogger } from '../../core/util/log.ts';
import { startGate } from '../../gate/gate.ts';
import { DEFAULT_LIMITS } from '../../proxy/limits.ts';
import { clientOf, tableText } from './sidecar.ts';

/**
 * The text of a gate's table. `backend` is the spec of the one backend, `gpu`, and `gate` its policy, which may also
 * have what the operator would add: `consumers`, `issuer` and `jwks`. Models are as for `tableText`, with
 * `delivery` as the table has it.
 */
export function gateTableText({ backend, gate, ...models } = {}) {
  const table = JSON.parse(tableText({ backends: { gpu: { url: 'http://gpu', ...backend } }, ...models }));
  for (const [index, { delivery }] of (models.models ?? [models.model ?? {}]).entries()) {
    const entry = table.models.find(({ resource }) => resource === `ai/pin-${index}`);
    const usual = { manifests: [], peers: [], repositories: [], notAllowed: [], keep: 1, preload: false };
    if (delivery) entry.delivery = { ...usual, ...delivery };
  }
  const priorities = (gate?.priorities ?? []).map((rule) => ({ namespaces: [], keys: [], ...rule }));
  const limits = gate?.limits?.map((limit) => ({ namespaces: [], keys: [], ...limit }));
  return JSON.stringify({ ...table, gate: { callers: 'Anyone', unpinned: 'Refuse', ...gate, priorities, limits } });
}

const ON_FREE_PORTS = { host: '127.0.0.1', port: 0, adminHost: '127.0.0.1', adminPort: 0, parallel: 1 };

/** A gate that waits for an operator's table, and that its caller stops. It finds no peer behind a headless Service. */
export function startWaitingGate({ url, store }) {
  const dns = { addresses: async () => [], services: async () => [] };
  return startGate({
    upstream: url,
    store,
    ...ON_FREE_PORTS,
    limits: DEFAULT_LIMITS,
    log: createLogger('silent'),
    dns,
  });
}

/** A gate in this process, on free ports, stopped when the test ends. `keys` maps callers' names to their keys. */
export async function startGateOn(upstream, resources, { limits, keys = {}, ...options } = {}) {
  const logs = [];
  const gate = await startGate({
    upstream,
    table: resources && parseTable(gateTableText(resources)),
    ...ON_FREE_PORTS,
    keys: (offer) => Object.keys(keys).find((name) => keys[name] === offer),
    limits: { ...DEFAULT_LIMITS, ...limits },
    log: createLogger('debug', { write: (line) => logs.push(JSON.parse(line)) }),
    ...options,
  });
  onTestFinished(() => gate.stop(0));
  return {
    ...gate,
    ...clientOf(`http://127.0.0.1:${gate.port}`),
    logs,
    loadTable: gate.load,
    load: (next) => gate.load(parseTable(gateTableText(next))),
  };
}
