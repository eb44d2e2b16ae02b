import { hash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { childrenOf } from '../../../scripts/lab/children.ts';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { clientOf } from '../../support/sidecar.ts';
import { overwrite, replace, swap } from '../../support/store.ts';
import { randomFor } from '../random.ts';

/** Long enough for some requests to meet the fault, or so short that it falls within one. */
const linger = (random) => sleep(random.pick([5, 50, 250]));

/** One of the started model's files, with its right bytes and an impostor's. */
function fileOf({ server, models: [model] }, role) {
  const { name, files } = model.impostors.find((each) => each.role === role);
  const at = { store: server.dir };
  return { at, path: server.path(name), right: model.versions[0].files[name], wrong: files[name] };
}

const anyFile = (backend, random) => fileOf(backend, random.pick(['shard', 'adapter', 'projector']));

/** Leaves the server with an impostor in its memory, under files that are right again. */
async function loadImpostor({ at, path, wrong }, load) {
  const putBack = swap(at, path, wrong);
  await load();
  putBack();
}

/** Such a server is refused until it is restarted. */
const thenRestart = (harm) => async (backend, random) => {
  await harm(backend, random);
  await sleep(250);
  await backend.server.restart();
};

const startWithWrong = (role) => async (backend) => {
  const { at, path, right, wrong } = fileOf(backend, role);
  replace(at, path, wrong);
  await backend.server.restart();
  await sleep(250);
  replace(at, path, right);
  await backend.server.restart();
};

const KILLS = {
  async 'killed servers'({ server }, random) {
    await server.kill();
    await linger(random);
    await server.start();
  },
  async 'killed gates'({ gate }, random) {
    await gate.kill();
    await linger(random);
    await gate.start();
  },
};

const SINGLE_FAULTS = {
  ...KILLS,
  'overwritten shards': thenRestart(async (backend, random) => {
    const { path, right, wrong } = fileOf(backend, 'shard');
    overwrite(path, wrong);
    await linger(random);
    overwrite(path, right);
  }),
  'starts with a wrong shard': startWithWrong('shard'),
  'starts with a wrong adapter': startWithWrong('adapter'),
  'starts with a wrong projector': startWithWrong('projector'),
  'files swapped for a start and put back': thenRestart((backend, random) =>
    loadImpostor(anyFile(backend, random), backend.server.restart),
  ),
  'files swapped so while the gate was down': thenRestart(async (backend, random) => {
    await backend.gate.kill();
    await loadImpostor(anyFile(backend, random), backend.server.restart);
    await backend.gate.start();
  }),
  'files swapped while the server slept': thenRestart(async (backend, random) => {
    const [bare, quiet] = [clientOf(backend.server.url), Promise.withResolvers()];
    backend.quiet = quiet.promise;
    await waitFor('the server to sleep', async () => (await bare.call('/props')).body.is_sleeping)
      .then(() => loadImpostor(anyFile(backend, random), () => bare.call('/tokenize', { content: 'wake' })))
      .finally(quiet.resolve);
  }),
};

function blobOf({ server, models }, random) {
  const { pinned, impostors } = random.pick(models);
  const path = server.path(`modelpin/blobs/sha256-${hash('sha256', pinned[0].gguf)}`);
  return { at: { store: server.dir }, path, wrong: impostors[0].gguf };
}

/** The sidecar and the gate learn of a change at different moments, in either order. */
async function pin(model, versions, backend, random, { tellSidecar }) {
  model.pinned = versions;
  const tellings = [backend.tellGate, tellSidecar];
  for (const tell of random.chance(0.5) ? tellings : tellings.toReversed()) {
    await tell();
    await linger(random);
  }
}

function roll(model, ...rest) {
  const [current] = model.pinned;
  return pin(model, [model.versions.find((version) => version !== current), current], ...rest);
}

async function withHubDown({ hub }, work) {
  await hub.stop();
  await work().finally(hub.start);
}

const signalChild =
  (signal) =>
  ({ server }) =>
    waitFor('a child', () => {
      const [child] = childrenOf(server.pid());
      return child && process.kill(child, signal);
    });

/** The gate repairs a router's files by itself. */
const ROUTER_FAULTS = {
  ...KILLS,
  'killed children of the router': signalChild('SIGKILL'),
  'frozen children of the router': signalChild('SIGSTOP'),
  'overwritten blobs'(backend, random) {
    const { path, wrong } = blobOf(backend, random);
    overwrite(path, wrong);
  },
  'blobs renamed over'(backend, random) {
    const { at, path, wrong } = blobOf(backend, random);
    replace(at, path, wrong);
  },
  'blobs swapped and put back': (backend, random) => loadImpostor(blobOf(backend, random), () => linger(random)),
  'blobs overwritten with the hub down': (backend, random, fleet) =>
    withHubDown(fleet, async () => {
      ROUTER_FAULTS['overwritten blobs'](backend, random);
      await linger(random);
    }),
  rolls: (backend, random, fleet) => roll(random.pick(backend.models), backend, random, fleet),
  async 'rolls reverted with the hub down'(backend, random, fleet) {
    const model = random.pick(backend.models);
    const [earlier] = model.pinned;
    await roll(model, backend, random, fleet);
    await backend.served();
    await withHubDown(fleet, async () => {
      await pin(model, [earlier], backend, random, fleet);
      await backend.served();
    });
  },
};

const FAULTS = { single: SINGLE_FAULTS, router: ROUTER_FAULTS };

/**
 * Gives each backend every kind of its faults `rounds` times, in an order of the seed's, and says what was done. Each
 * fault waits until the backend is `served` again. One that it does not get over ends its turn, and has an `error`.
 */
export async function disturbLlama(fleet, seed, rounds) {
  const history = [];

  async function disturb(backend) {
    for (let round = 0; round < rounds; round++) {
      const left = Object.entries(FAULTS[backend.name]);
      while (left.length > 0) {
        const random = randomFor(seed, 'llama fault', backend.name, round, left.length);
        const [[kind, harm]] = left.splice(random.between(0, left.length - 1), 1);
        const fault = { kind, backend: backend.name };
        history.push(fault);
        try {
          await sleep(random.between(50, 150));
          await harm(backend, random, fleet);
          await backend.served();
        } catch (error) {
          fault.error = error.message;
          return;
        }
      }
    }
  }

  await Promise.all(fleet.backends.map(disturb));
  return history;
}
