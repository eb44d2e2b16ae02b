// A gate and its pod's preStop hooks, with this test in the kubelet's place.

import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { request } from 'undici';
import { expect, test } from 'vitest';
import { DRAIN_MOUNT, GATE_LIFECYCLE, planDrain } from '../../operator/inject/gated/drain.ts';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from '../support/gate.ts';
import { hold, startScripted } from '../support/scripted-ollama.ts';

async function start(times, folder = tempDir('drain').path) {
  const held = hold();
  const ollama = await startScripted(held);
  const drain = { folder, delayMs: 0, timeoutMs: 60_000, ...times };
  const gate = await startGateOn(ollama.url, {}, { drain });
  const exec = ([program, ...args]) =>
    run(
      program === 'node' ? process.execPath : program,
      args.map((arg) => arg.replaceAll(DRAIN_MOUNT.mountPath, folder)),
    );
  return {
    gate,
    ollama,
    folder,
    exec,
    open: held.open,
    hook: (query = '') => request(`http://127.0.0.1:${gate.adminPort}/drained${query}`),
    async stopPod() {
      await exec(GATE_LIFECYCLE.preStop.exec.command);
      await waitFor('the drain to begin', () => gate.logs.some(({ msg }) => msg.includes('draining')));
    },
  };
}

test('both kinds of hook wait for every answer, and callers are told to connect anew', async () => {
  const { gate, ollama, hook, exec, stopPod, open } = await start();
  const first = gate.generate();
  await waitFor('the prompt', () => ollama.prompts().length === 1);
  const server = { lifecycle: { preStop: { exec: { command: ['sh', '-c', 'echo "own hook"'] } } } };
  const order = [];
  const noting = (name, promise) => promise.finally(() => order.push(name));
  const hooks = [
    noting('hook', hook()),
    noting('hook', exec(planDrain({ spec: {} }, { container: server }, 0).hook.exec.command)),
  ];

  await stopPod();
  const late = noting('answer', gate.generate());
  open();
  expect(await Promise.all([first, late, ...hooks])).toMatchObject([
    { status: 200, headers: { connection: 'keep-alive' } },
    { status: 200, headers: { connection: 'close' } },
    { statusCode: 200 },
    { code: 0, stdout: 'own hook\n' },
  ]);
  expect(order).toEqual(['answer', 'hook', 'hook']);
});

test('an answer that outlasts the grace period does not hold the hook', async () => {
  const { gate, ollama, hook, stopPod, open } = await start({ timeoutMs: 300 });
  const answer = gate.generate();
  await waitFor('the prompt', () => ollama.prompts().length === 1);
  await stopPod();
  expect((await hook()).statusCode).toBe(200);
  const warning = () => gate.logs.find(({ msg }) => msg.includes('terminationGracePeriodSeconds'));
  expect(await waitFor('the warning', warning)).toMatchObject({ running: 1 });
  open();
  await answer;
});

test('a call of the hook alone drains nothing, and is sent on only within the pod', async () => {
  const { gate, hook, folder, open } = await start({ noticeMs: 10 });
  open();
  const { statusCode, headers } = await hook(`?next=${encodeURIComponent('http://pod:8080/bye?a=1')}`);
  expect([statusCode, headers.location]).toEqual([307, 'http://127.0.0.1:8080/bye?a=1']);
  expect(await gate.generate()).toMatchObject({ status: 200, headers: { connection: 'keep-alive' } });
  expect(existsSync(join(folder, 'drained'))).toBe(false);
});

test('a gate that restarts forgets the drain of the one before', async () => {
  const { path } = tempDir('drain');
  for (const name of ['stopping', 'drained']) writeFileSync(join(path, name), '');
  await start({}, path);
  expect(['stopping', 'drained'].filter((name) => existsSync(join(path, name)))).toEqual([]);
});
