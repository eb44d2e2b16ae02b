import { renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { SIDECAR_ENVIRONMENT, sidecarNodeFlags } from '../../../core/pod/node-flags.ts';
import { tempDir } from '../../../scripts/lab/cleanup.ts';
import { freePort } from '../../../scripts/lab/ports.ts';
import { killServer, startServer } from '../../../scripts/lab/server.ts';
import { gateTableText } from '../../support/gate.ts';

/** The shipped bundle before a server. It keeps its port and remembered hashes when it is killed. */
export async function startGateProcess(dist, { url, store }, resources, variables, flags = []) {
  const folder = tempDir('gate').path;
  const table = join(folder, 'table.json');
  function writeTable(next) {
    writeFileSync(`${table}.next`, gateTableText(next));
    renameSync(`${table}.next`, table);
  }
  writeTable(resources);

  const [port, adminPort] = [await freePort(), await freePort()];
  const args = [
    ...sidecarNodeFlags(),
    join(dist, 'gate.js'),
    ...[`--table=${table}`, `--upstream=${url}`, `--state-dir=${folder}`, ...(store ? [`--store=${store}`] : [])],
    ...['--listen=127.0.0.1', `--port=${port}`, '--admin-listen=127.0.0.1', `--admin-port=${adminPort}`],
    ...flags,
  ];
  let child;
  async function start() {
    const isReady = (server) => server.output().includes('"listening"');
    child = await startServer(process.execPath, args, { env: { ...SIDECAR_ENVIRONMENT, ...variables }, isReady });
  }
  await start();
  return {
    url: `http://127.0.0.1:${port}`,
    port,
    start,
    writeTable,
    output: () => child.output(),
    kill: () => killServer(child),
  };
}
