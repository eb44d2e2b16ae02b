import { mkdirSync, readdirSync, readFileSync, readlinkSync, renameSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { readAnnotations } from '../../operator/inject/annotations.ts';
import { sidecarContainer } from '../../operator/inject/container.ts';
import { gateContainer } from '../../operator/inject/gated/container.ts';
import { parseQuantity } from '../../operator/inject/settings.ts';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { startServer } from '../../scripts/lab/server.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { gateTableText } from '../support/gate.ts';
import { tableText, tally } from '../support/sidecar.ts';
import { PARALLEL } from './stub.ts';

const [POD, ANNOTATIONS, SETTINGS] = [{ spec: { containers: [] } }, readAnnotations({}).value, { image: 'modelpin' }];
const SERVER = { container: {}, gate: { origins: [], mounts: [], env: [] } };
const GATED = { annotations: ANNOTATIONS, server: SERVER, drain: {} };
const CONTAINERS = {
  sidecar: sidecarContainer(POD, ANNOTATIONS, SETTINGS),
  gate: gateContainer(GATED, POD, SETTINGS),
};
const PROBE = `--import=${pathToFileURL(join(import.meta.dirname, 'probe.js'))}`;

export const KEYS = { first: 'first-key', second: 'second-key', bystander: 'bystander-key' };

/** With `key`, the sidecar shows that to its backend `gate`. */
export function startSubject(dist, resources, key) {
  return startBundle(dist, 'sidecar', resources, tableText, (folder) => {
    const socket = join(folder, 'lines.sock');
    const login = key ? [`--credentials-dir=${writeSecrets(folder, { 'ai.gate': key })}`] : [];
    return { socket, flags: [`--socket=${socket}`, ...login] };
  });
}

/** A gate before the stub, for the holders of KEYS. Only the slots of each model ever run out. */
export function startGateSubject(dist, resources) {
  const textOf = ({ models }) =>
    gateTableText({
      backend: { concurrency: PARALLEL * models.length },
      gate: { callers: 'Authenticated' },
      models: models.map(({ backends, ...model }) => model),
    });
  return startBundle(dist, 'gate', resources, textOf, (folder) => ({
    flags: [
      '--listen=127.0.0.1',
      `--upstream=${resources.backends.stub.url}`,
      `--parallel=${PARALLEL}`,
      `--keys-dir=${writeSecrets(folder, KEYS)}`,
    ],
  }));
}

function writeSecrets(parent, secrets) {
  const folder = join(parent, 'secrets');
  mkdirSync(folder);
  for (const [name, text] of Object.entries(secrets)) writeFileSync(join(folder, name), text);
  return folder;
}

/** A shipped bundle as a process, with the flags of its injected container, and the means to watch it from outside. */
async function startBundle(dist, program, resources, textOf, prepare) {
  const container = CONTAINERS[program];
  const memoryFlags = container.args.filter((flag) => flag.startsWith('--max-'));
  const memoryLimit = parseQuantity(container.resources.limits.memory);
  const environment = Object.fromEntries(container.env.map(({ name, value }) => [name, value]));
  const folder = tempDir('chaos');
  const table = join(folder.path, 'table.json');
  const writeTable = (text) => {
    writeFileSync(`${table}.next`, text);
    renameSync(`${table}.next`, table);
  };
  writeTable(textOf(resources));

  const [port, adminPort] = [await freePort(), await freePort()];
  const { socket, flags: own } = prepare(folder.path);
  const flags = [`--table=${table}`, `--port=${port}`, `--admin-port=${adminPort}`, '--admin-listen=127.0.0.1'];
  const child = await startServer(
    process.execPath,
    [...container.command.slice(1, -1), PROBE, join(dist, `${program}.js`), ...flags, ...own, ...memoryFlags],
    {
      env: { ...environment, CHAOS_MEMORY_LIMIT: String(memoryLimit) },
      isReady: (server) => server.output().includes('"listening"'),
    },
  );
  const proc = (name) => `/proc/${child.pid}/${name}`;
  const statusBytes = (key) => 1024 * Number(readFileSync(proc('status'), 'utf8').match(`${key}:\\s+(\\d+)`)[1]);
  const admin = async (path) =>
    (await fetch(`http://127.0.0.1:${adminPort}${path}`, { headers: { connection: 'close' } })).text();

  const subject = {
    port,
    socket,
    memoryFlags,
    memoryLimit,
    /** Set once it has ended. */
    exit: undefined,
    output: child.output,
    stdout: child.stdout,
    admin,
    writeTable,
    async load(next) {
      const text = textOf(next);
      writeTable(text);
      await waitFor('the new table', async () => (await admin('/readyz')).includes(JSON.parse(text).revision));
    },
    rss: () => statusBytes('VmRSS'),
    /** The kernel's own high-water mark, which no sampling can miss. */
    peakRss: () => statusBytes('VmHWM'),
    resetPeak: () => writeFileSync(proc('clear_refs'), '5'),
    /** Over all its threads. Unlike the clock, this does not count what else the machine is doing. */
    cpuMs: () =>
      (subject.exit === undefined ? readdirSync(proc('task')) : []).reduce(
        (total, task) => total + Number.parseInt(readFileSync(proc(`task/${task}/schedstat`), 'utf8'), 10) / 1e6,
        0,
      ),
    /** A metric, summed over its labels. */
    async gauge(name) {
      const text = await admin('/metrics');
      if (!text.includes(`# TYPE ${name} `)) throw new Error(`the ${program} has no metric ${name}`);
      const samples = [...text.matchAll(new RegExp(`^${name}(?:{.*})? (\\S+)$`, 'gm'))];
      return samples.reduce((total, [, value]) => total + Number(value), 0);
    },
    /** Its timers and handles as Node counts them, and its sockets as the kernel does. */
    async resources() {
      const from = child.output().length;
      process.kill(child.pid, 'SIGUSR2');
      const [, list] = await waitFor('the probe', () => /resources (\[.*\])\n/.exec(child.output().slice(from)));
      const sockets = readdirSync(proc('fd')).filter((fd) => readlinkSync(proc(`fd/${fd}`)).startsWith('socket:'));
      return { ...tally(JSON.parse(list)), socket: sockets.length };
    },
    stop: () => child.stop().then(folder.remove),
  };
  void child.exited.then((exit) => {
    subject.exit = exit;
  });
  return subject;
}
