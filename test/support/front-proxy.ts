import { onTestFinished } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { createLogger } from '../../core/util/log.ts';
import { startFrontProxy } from '../../front/front-proxy.ts';
import { DEFAULT_LIMITS } from '../../proxy/limits.ts';
import { clientOf, tableText } from './sidecar.ts';

/** A front proxy in this process, stopped when the test ends. A backend has a `gate` field unless it says otherwise. */
export async function startFront({ backends, ...models }, { limits, ...options } = {}) {
  const logs = [];
  const gated = Object.entries(backends).map(([name, spec]) => [name, { gate: {}, ...spec }]);
  const front = await startFrontProxy({
    table: parseTable(tableText({ backends: Object.fromEntries(gated), ...models })),
    port: 0,
    adminHost: '127.0.0.1',
    adminPort: 0,
    limits: { ...DEFAULT_LIMITS, ...limits },
    log: createLogger('debug', { write: (line) => logs.push(JSON.parse(line)) }),
    ...options,
  });
  onTestFinished(() => front.stop(0));
  return { ...front, ...clientOf(`http://127.0.0.1:${front.port}`), logs };
}
