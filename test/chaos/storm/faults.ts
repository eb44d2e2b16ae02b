import { setTimeout as sleep } from 'node:timers/promises';
import { childrenOf, signalEach } from '../../../scripts/lab/children.ts';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { randomFor } from '../random.ts';
import { IMPOSTORS, tableOf } from './fleet.ts';

/** No run lasts this many turns; it bounds the loops should the traffic never end. */
const MAX_TURNS = 2000;
/** Long enough for a frozen runner to be found. */
const FROZEN_MS = 20_000;
export const UNRELATED = 'unrelated models copied and deleted';

/** A copy lists every model first, and fails if another goes at that moment. */
async function moveTags(ollama, sourceOf) {
  for (const name of Object.keys(IMPOSTORS)) {
    await waitFor(`a copy to ${name}`, () => ollama.copy(sourceOf(name), name).then(() => true));
  }
}

async function retag(ollama, ms) {
  await moveTags(ollama, (name) => IMPOSTORS[name]);
  await sleep(ms);
  await moveTags(ollama, (name) => `${name}-kept`);
}

/** Notes when it died, which alone can excuse a `crashes_backend`. */
async function kill({ ollama, deaths }) {
  const began = performance.now();
  await ollama.kill();
  deaths.push({ began, ended: performance.now() });
}

/** While a manifest comes or goes, Ollama may answer a listing with a 500. */
async function copyAndDelete({ url }) {
  const call = (method, path, body) => fetch(url + path, { method, body: JSON.stringify(body) });
  await call('POST', '/api/copy', { source: IMPOSTORS.tiny, destination: 'unrelated' });
  return (await call('DELETE', '/api/delete', { model: 'unrelated' })).ok;
}

/** Nobody asks a backend that is not in use, so a runner that has not been replaced by then is thawed. */
export async function freezeRunners(ollama) {
  const frozen = await waitFor('a list of runners', () => childrenOf(ollama.pid()));
  const left = () => childrenOf(ollama.pid()).filter((pid) => frozen.includes(pid));
  signalEach(frozen, 'SIGSTOP');
  await waitFor('the runners to go', () => left().length === 0, FROZEN_MS).catch(() => signalEach(left(), 'SIGCONT'));
}

/** Each harms a server, and returns once that is well again. */
export const SERVER_FAULTS = {
  async kills(backend, random) {
    await kill(backend);
    await sleep(random.between(500, 3000));
    await backend.ollama.restart();
  },
  restarts: (backend) => kill(backend).then(backend.ollama.restart),
  async freezes({ ollama }, random) {
    ollama.freeze();
    await sleep(random.between(500, 7000));
    ollama.thaw();
  },
  'frozen runners': ({ ollama }) => freezeRunners(ollama),
  're-tags': ({ ollama }, random) => retag(ollama, random.between(500, 3000)),
  // Moved and moved back within one request, which a comparison of digests alone would miss.
  async 'bursts of re-tags'({ ollama }, random) {
    for (let flip = 0; flip < 20; flip++) {
      await retag(ollama, random.between(0, 30));
      await sleep(random.between(0, 60));
    }
  },
};

/** Disturbs each backend on a schedule of its own, and swaps tables, until `stop`, which says what was done when. */
export function startFaults(fleet, subject, seed) {
  const history = [];
  const specs = {};
  let stopped = false;
  let swapping = Promise.resolve();

  /** One at a time, so that each can be seen to have arrived. */
  function swap(change) {
    swapping = swapping.then(change);
    return swapping;
  }
  const respecify = (name, spec, spillover) =>
    swap(() => subject.load(tableOf(fleet, Object.assign(specs, { [name]: spec }), spillover)));

  const faults = Object.entries({
    ...SERVER_FAULTS,
    async withdrawals({ name }, random) {
      await respecify(name, random.pick([null, { suspend: true }]));
      await sleep(random.between(500, 3000));
      await respecify(name, {});
    },
  });

  async function record(kind, backend, work) {
    const began = performance.now();
    await work();
    history.push({ kind, backend, began, ended: performance.now() });
  }

  async function disturb(backend, place) {
    for (let turn = 0; turn < MAX_TURNS && !stopped; turn++) {
      const random = randomFor(seed, backend.name, turn);
      const spec = { priority: random.between(1, 2), weight: random.between(1, 5), concurrency: random.between(1, 8) };
      await record('table swaps', undefined, () =>
        respecify(backend.name, spec, random.pick(['WhenDown', 'WhenBusy'])),
      );
      if (random.chance(0.3)) {
        await record('broken tables', undefined, () => swap(() => sleep(400, subject.writeTable('{"version":1,"mod'))));
      }
      await sleep(random.between(500, 4000));
      // In rotation, so that even a short run has every kind.
      const [kind, harm] = faults[(seed + place * 2 + turn) % faults.length];
      if (!stopped) await record(kind, backend.name, () => harm(backend, random));
    }
  }

  /** This is no fault of the backend's, and excuses nothing. It fails while the server is down. */
  async function churn({ ollama }) {
    for (let turn = 0; turn < 20 * MAX_TURNS && !stopped; turn++) {
      if (await copyAndDelete(ollama).catch(() => false)) history.push({ kind: UNRELATED });
      await sleep(100);
    }
  }

  const running = Promise.all([...fleet.backends.map(disturb), ...fleet.backends.map(churn)]);
  return async () => {
    stopped = true;
    await running;
    return history;
  };
}
