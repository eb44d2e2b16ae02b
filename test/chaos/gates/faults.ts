import { readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { callOllama } from '../../../scripts/lab/ollama-api.ts';
import { manifestPath, overwrite, replace, swap, weightsPath } from '../../support/store.ts';
import { randomFor } from '../random.ts';
import { freezeRunners } from '../storm/faults.ts';
import { IMPOSTORS } from '../storm/fleet.ts';

const PINNED = Object.keys(IMPOSTORS);

export function readWeights(ollama) {
  const names = Object.entries(IMPOSTORS).flat();
  return Object.fromEntries(names.map((name) => [name, readFileSync(weightsPath(ollama, name))]));
}

/** Writes into each pinned model's blob the weights of the model that `sourceOf` names. */
export function writeWeights({ weights }, ollama, write, sourceOf = (name) => name) {
  for (const name of PINNED) write(weightsPath(ollama, name), weights[sourceOf(name)]);
}

export const impostorOf = (name) => IMPOSTORS[name];

async function kill({ gate, deaths }) {
  const began = performance.now();
  await gate.kill();
  deaths.push({ began, ended: performance.now() });
}

/** Leaves a runner with other weights in its memory, under files that are right again. */
async function poisonRunner(fleet, { ollama }) {
  const write = (path, bytes) => replace(ollama, path, bytes);
  writeWeights(fleet, ollama, write, impostorOf);
  await callOllama(ollama.url, '/api/generate', { model: 'tiny', keep_alive: 0 });
  await sleep(100);
  await callOllama(ollama.url, '/api/generate', { model: 'tiny', shift: false });
  writeWeights(fleet, ollama, write);
}

/** Each harms a server's store or its gate, and returns once that is well again. */
const FAULTS = {
  async 'overwritten weights'(fleet, { ollama }, random) {
    writeWeights(fleet, ollama, overwrite, impostorOf);
    await sleep(random.pick([5, 50, 1000]));
    writeWeights(fleet, ollama, overwrite);
  },
  async 'bursts of swapped manifests'(_fleet, { ollama }, random) {
    for (let flip = 0; flip < 20; flip++) {
      const undo = PINNED.map((name) =>
        swap(ollama, manifestPath(ollama, name), readFileSync(manifestPath(ollama, IMPOSTORS[name]))),
      );
      await sleep(random.between(0, 30));
      for (const swapBack of undo) swapBack();
      await sleep(random.between(0, 60));
    }
  },
  async 'killed gates'(_fleet, backend, random) {
    await kill(backend);
    await sleep(random.between(0, 1000));
    await backend.gate.start();
  },
  'frozen runners': (_fleet, { ollama }) => freezeRunners(ollama),
  'runners left with other weights': poisonRunner,
  // The gate that comes back has only its remembered hashes to go by.
  async 'runners left so while the gate was down'(fleet, backend) {
    await kill(backend);
    await poisonRunner(fleet, backend);
    await backend.gate.start();
  },
};

/** Gives each backend every kind of fault `rounds` times, on a schedule of its own, and says what was done when. */
export async function disturbGates(fleet, seed, rounds) {
  const faults = Object.entries(FAULTS);
  const history = [];

  async function disturb(backend, place) {
    for (let turn = 0; turn < rounds * faults.length; turn++) {
      const random = randomFor(seed, 'gate', backend.name, turn);
      await sleep(random.between(500, 2000));
      const [kind, harm] = faults[(seed + place * 2 + turn) % faults.length];
      const began = performance.now();
      await harm(fleet, backend, random);
      history.push({ kind, backend: backend.name, began, ended: performance.now() });
    }
  }

  await Promise.all(fleet.backends.map(disturb));
  return history;
}
