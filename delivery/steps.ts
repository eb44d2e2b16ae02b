// Carries out the steps of a plan. Each can be cut off at any point, and the next plan goes on from there.
import { buffer } from 'node:stream/consumers';
import { requiredBy } from '../core/registry/requires.ts';
import { canonicalName } from '../core/table/model-name.ts';
import { short } from '../core/upstream/pin.ts';
import { isConfig } from './download/blob-fetcher.ts';
import { DeliveryError } from './error.ts';
import { ownerId, scratchPath, versionName } from './ollama/names.ts';
import { Outdated } from './ollama/safeguard.ts';
import { hold } from './ollama/scratch.ts';
import type { ManagedOllama } from './ollama/server.ts';
import { checkRequired } from './ollama/trial.ts';
import type { Change, Job } from './plan.ts';
import { acceptedBlobs, type Wanted } from './wanted.ts';

type Install = Extract<Job, { kind: 'install' }>;

export async function perform({ names }: ManagedOllama, { model }: Wanted, step: Change): Promise<void> {
  switch (step.kind) {
    case 'save':
      return names.copy(step.from, step.as, step.digest);
    case 'move':
      if (step.resave) await names.copy(step.replaces ?? model, step.resave.name, step.resave.digest);
      return names.copy(step.version.name, step.replaces ?? model, step.version.digest);
    case 'remove':
      return names.remove(step.name);
  }
}

export async function install(server: ManagedOllama, wanted: Wanted, { manifest, origin }: Install): Promise<void> {
  const { ollama, names } = server;
  const { model } = wanted;
  const name = versionName(model, manifest.digest, origin);
  const scratch = await names.putManifest(scratchPath(ownerId(model), manifest.digest), manifest.text);
  try {
    await names.copy(scratch, name, manifest.digest);
  } catch (error) {
    const listed = (await names.tags()).get(canonicalName(scratch))?.[0]?.digest;
    if (!(error instanceof Outdated) || listed === manifest.digest) throw error;
    await keepBlobs(server, wanted);
    await names.remove(scratch);
    const runtime = `Ollama ${await ollama.version()}`;
    if (!listed) {
      throw new DeliveryError('ManifestInvalid', `${runtime} took the manifest, but does not list its model`);
    }
    throw new DeliveryError(
      'ManifestRewritten',
      `${runtime} rewrites this manifest, and lists ${short(listed)} for ${short(manifest.digest)}; ` +
        "from 0.19.0 on it keeps a manifest's bytes",
    );
  }
  await names.remove(scratch);
}

/** Pins on one name may differ in their windows, and one whose window is too large must not hold up the others. */
export async function trial(server: ManagedOllama, { pins }: Wanted, name: string, signal: AbortSignal): Promise<void> {
  const { ollama, store } = server;
  // The download has checked the required version, unless the config was on the server already.
  const config = store?.under(name)[0]?.layers?.find(isConfig);
  const required = store && config && requiredBy(await buffer(store.read(config.digest, config.size)));
  if (required) checkRequired(required, await ollama.version());

  const errors: unknown[] = [];
  for (const terms of new Map(pins.map((pin) => [JSON.stringify(pin.trial), pin.trial])).values()) {
    try {
      return await ollama.trial(name, terms, signal);
    } catch (error) {
      errors.push(error);
    }
  }
  throw errors[0];
}

/** Lists the accepted versions' present blobs in a scratch model, so that neither a delete nor a restart takes them. */
export async function keepBlobs(server: ManagedOllama, wanted: Wanted): Promise<void> {
  await hold(server.names, ownerId(wanted.model), await server.present(acceptedBlobs(wanted)));
}
