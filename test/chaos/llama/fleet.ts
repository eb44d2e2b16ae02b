import { createLlamaServer } from '../../../scripts/lab/llama-server.ts';
import { LLAMA_BACKEND, pinOf } from '../../support/llama.ts';
import { startHub } from '../../support/scripted-hub.ts';
import { startGateProcess } from '../gates/process.ts';
import { startSubject } from '../subject.ts';
import { GREEDY_FLAGS, WINDOW } from './models.ts';

const SLOTS = 2;

/** A sidecar before two gates: one before a server that was started with its model, and one before a router. */
export async function startLlamaFleet(dist, { started, routed }) {
  const hub = await startHub();
  for (const model of [started, ...routed]) model.pinned = model.versions.slice(0, 1);
  for (const version of routed.flatMap(({ versions }) => versions))
    version.repository = hub.commit('org/tiny', version.files);

  const [{ files, args }] = started.versions;
  const slots = ['--parallel', `${SLOTS}`, '--ctx-size', `${SLOTS * WINDOW}`];
  const [single, router] = await Promise.all([
    createLlamaServer({ files, args: [...args, ...slots, ...GREEDY_FLAGS, '--sleep-idle-seconds', '1'] }),
    createLlamaServer({ args: ['--models-preset', 'presets.ini', '--models-max', '1', ...GREEDY_FLAGS] }),
  ]);
  const backends = [
    { name: 'single', server: single, models: [started] },
    { name: 'router', server: router, models: routed, store: router.dir, presetOptions: { parallel: `${SLOTS}` } },
  ];
  await Promise.all(
    backends.map(async (backend) => {
      const { server, store, presetOptions, models } = backend;
      const resources = () => ({
        backend: { ...LLAMA_BACKEND, concurrency: SLOTS, presetOptions },
        models: models.map(specOf),
      });
      backend.gate = await startGateProcess(dist, { url: server.url, store }, resources(), hub.env);
      backend.tellGate = () => backend.gate.writeTable(resources());
      await server.start();
    }),
  );

  const table = () => ({
    backends: Object.fromEntries(
      backends.map(({ name, gate }) => [name, { url: gate.url, ...LLAMA_BACKEND, concurrency: 2 * SLOTS }]),
    ),
    models: backends.flatMap(({ name, models }) => models.map((model) => ({ ...specOf(model), backends: [{ name }] }))),
  });
  const subject = await startSubject(dist, table());
  const stops = [subject.stop, hub.stop, ...backends.flatMap(({ gate, server }) => [gate.kill, server.stop])];
  return {
    hub,
    backends,
    subject,
    tellSidecar: () => subject.load(table()),
    stop: () => Promise.all(stops.map((stop) => stop())),
  };
}

function specOf({ name, pinned }) {
  const repositories = pinned.flatMap(({ repository }) => repository ?? []);
  return pinOf(pinned, { model: name, context: { tokens: WINDOW, templateReserve: 64 }, delivery: { repositories } });
}
