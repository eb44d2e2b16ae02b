// Runs one case of cases.ts on a server, simulated or real, and throws if delivery loses anything of the user's.
import { createLogger } from '../../../core/util/log.ts';
import { Turns } from '../../../core/util/turns.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import { ManagedOllama } from '../../../delivery/ollama/server.ts';
import { Reconciler } from '../../../delivery/reconciler.ts';
import { converge } from '../../../delivery/sync.ts';
import { TagLock } from '../../../delivery/tag-lock.ts';
import { BROKEN, library, PINNABLE } from './cases.ts';
import { Ledger } from './ledger.ts';

const CHANGES = ['upload', 'putManifest', 'copy', 'remove'];
/** What an undisturbed run with a sound source may end in. */
const REFUSALS = ['BlobInUse', 'Conflict', 'TrialFailed', 'NoManifest'];
const log = createLogger('silent');

/** Returns what kinds of thing happened, so that a test can tell that its cases reach them. */
export async function runCase(server, runs) {
  const all = library(server.weightsOf);
  const scene = { server, ...all, ledger: new Ledger(server, all), seen: new Set() };
  for (const run of runs) {
    for (const action of run.before) await act(scene, action);
    await deliver(scene, run);
  }
  const calm = { tables: runs.at(-1).tables.slice(-1), gate: true, store: true, source: 'sound', meanwhile: [] };
  for (const { state, error } of await deliver(scene, calm)) {
    if (state !== 'Converged' && !REFUSALS.includes(error?.reason)) throw new Error(`${state}: ${error?.message}`);
    scene.seen.add(state === 'Converged' ? state : error.reason);
  }
  if (scene.ledger.unnamed.length > 0) throw new Error('a repair has not put a model back');
  const tagged = PINNABLE.map((name) => server.names().get(name)?.digest);
  if (runs.every(({ gate }) => gate) && tagged.includes(all.models[BROKEN].digest)) throw new Error('no trial');
  return scene.seen;
}

const act = (scene, action) => scene.ledger.record(() => perform(scene, action));

async function perform({ server, models, bytes }, action) {
  const { ollama } = server;
  const { blobs, text } = models[action.model] ?? {};
  if (action.do === 'create') {
    for (const { digest } of blobs) await ollama.upload(digest, bytes.get(digest));
    const pulled = await ollama.putManifest('user/made:latest', text, () => {});
    await ollama.copy(pulled, action.name);
    await ollama.remove(pulled);
  }
  const copied = action.do === 'copy' && action.from !== action.name && (await ollama.copy(action.from, action.name));
  if (action.do === 'remove') await ollama.remove(action.name);
  if (action.do === 'corrupt') server.damage(blobs[action.layer].digest, Buffer.from('damaged'));
  if (action.do === 'lose') server.damage(blobs[action.layer].digest);
  if (action.do === 'restart') server.restart();
  return (action.do === 'create' || copied) && server.names().get(action.name).digest;
}

/** One process, from its start to its end or death. Returns its last reports. */
async function deliver(scene, run) {
  const { server, ledger, seen } = scene;
  const pinned = new Set();
  let table = new Map();
  const folder = server.open();
  const user = Object.assign(new Turns(1), { barred: 0 });
  const delivery = new ManagedOllama({
    ollama: disturbed(scene, run, pinned, user),
    store: run.store ? folder.store : undefined,
    isDelivered: (name) => table.has(name.replace(/^.*\/library\//, '')),
  });
  // Ollama has no conditional write, so the user cannot be kept out from between a check and the change that it allows.
  for (const method of ['copy', 'remove']) {
    const change = delivery.names[method].bind(delivery.names);
    delivery.names[method] = async (...args) => {
      await user.due?.();
      user.barred += 1;
      return user.run(() => change(...args)).finally(() => user.barred--);
    };
  }
  const around = {
    server: delivery,
    serving: run.gate,
    trials: run.gate ? 'all' : 'replacements',
    sources: async () => sourcesOf(scene, run.source),
    downloadTimes: { outageMs: 0 },
    log,
  };

  ledger.beginRun();
  const reconcilers = new Map();
  for (const pins of run.tables) {
    table = Map.groupBy(pinsOf(scene, pins), ({ model }) => model);
    for (const [name, group] of table) {
      pinned.add(name);
      reconcilers.get(name)?.update(group);
      if (!reconcilers.has(name)) reconcilers.set(name, new Reconciler(group, new TagLock(), around));
    }
    // A second round is a gate's next check, and the second run of `sync`.
    for (let round = 0; round < 2; round++) {
      await Promise.all([...table.keys()].map((name) => converge(reconcilers.get(name))));
    }
  }
  folder.close();
  const reports = [...table.keys()].flatMap((name) => reconcilers.get(name).reports());
  if (scene.loss) throw scene.loss;
  if (reports.some(({ kept }) => kept)) seen.add('kept');
  return reports;
}

/** Ollama as the process reaches it: the user acts between its calls, and it may die at any change. */
function disturbed(scene, { death, meanwhile }, pinned, user) {
  const { server, ledger, seen } = scene;
  const waiting = meanwhile.toSorted((a, b) => a.at - b.at);
  const writes = new Turns(1);
  let [calls, changes, dead] = [0, 0, false];
  user.due = async () => {
    while (!user.barred && waiting[0]?.at <= calls) {
      const { action } = waiting.shift();
      seen.add('meanwhile');
      await user.run(() => writes.run(() => act(scene, action)));
    }
  };
  async function change(method, args) {
    dead ||= death?.at === changes++;
    const lands = !dead || (death.lands && death.at === changes - 1);
    const result = lands && (await server.ollama[method](...args));
    try {
      ledger.check(pinned);
    } catch (error) {
      scene.loss ??= error;
    }
    if ([...server.names().keys()].some((name) => name.includes('/repair:')))
      seen.add(dead ? 'died in a repair' : 'repair');
    return result;
  }
  async function call(method, args) {
    calls++;
    if (!dead) await user.due();
    const isChange = CHANGES.includes(method);
    const result = dead || (await (isChange ? writes.run(() => change(method, args)) : server.ollama[method](...args)));
    if (dead) throw new DeliveryError('OllamaError', 'the process has died');
    return result;
  }
  const methods = [...CHANGES, 'tags', 'version', 'hasBlob', 'trial', 'unload'];
  const calling = Object.fromEntries(methods.map((method) => [method, (...args) => call(method, args)]));
  return { ...calling, watch: () => server.ollama.watch() };
}

function pinsOf({ models }, pins) {
  return pins.map(({ model, accepted, keep, locked }, index) => ({
    resource: `ai/pin-${index}`,
    model,
    digest: models[accepted[0]].digest,
    accepted: accepted.map((each) => models[each].digest),
    named: index === 0,
    trial: { tokens: 256, runnerOptions: { num_thread: 1 }, timeoutMs: 60_000 },
    delivery: { manifests: locked ? accepted.map((each) => models[each].text) : [], repositories: [], keep },
  }));
}

function sourcesOf({ bytes }, kind) {
  async function* read({ digest }, offset) {
    const content = bytes.get(digest).subarray(offset);
    if (kind === 'empty') throw new DeliveryError('BlobNotFound', 'does not have it');
    if (kind === 'breaking' && offset > 0) throw new DeliveryError('Unauthorized', 'no more');
    yield kind === 'lying' ? Buffer.alloc(content.length) : kind === 'breaking' ? content.subarray(0, 3) : content;
  }
  return kind === 'none' ? [] : [{ name: kind, read }];
}
