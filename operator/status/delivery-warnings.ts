import { digestOf } from '../../core/registry/manifest.ts';
import { short } from '../../core/upstream/pin.ts';
import type { TargetStatus, Warning } from '../../crds/src/status.ts';
import type { CompiledModel } from '../compile/model.ts';
import type { ModelFacts } from './facts.ts';
import { getAGate, isBare, listed } from './health.ts';

const LOCK = "'modelpin pin --lock' writes it";

/** Warns of anything that would stop a lost model from being delivered again, even while the model is in place. */
export function* deliveryWarnings(facts: ModelFacts, targets: readonly TargetStatus[]): Generator<Warning> {
  const { model, notAllowed = [] } = facts;
  if (!model.delivery) return;
  if (notAllowed.length > 0) {
    yield {
      reason: 'RegistryNotAllowed',
      message: `gates do not use ${listed(notAllowed)}: add the host to the operator's allowedRegistries`,
    };
  }
  yield* strayManifests(model);

  const locked = new Set(model.delivery.manifests.map(digestOf));
  const wanted = new Set(targets.flatMap(({ pinnedDigests = [] }) => pinnedDigests.slice(0, 1)));
  const missing = [...wanted].filter((digest) => !locked.has(digest)).map(short);
  if (missing.length > 0) {
    yield { reason: 'NoManifest', message: `delivery.manifests has none for ${listed(missing)}: ${LOCK}` };
  }

  for (const [at, { backend, delivery }] of targets.entries()) {
    const { results = [] } = facts.targets[at]?.lastProbe ?? {};
    const bare = results.filter(isBare).map(({ name }) => name);
    const compiled = model.targets[at]?.value;
    if (delivery && compiled && bare.length > 0) {
      const message = `${backend}: nothing is delivered or repaired on ${listed(bare)}: ${getAGate(compiled.backend)}`;
      yield { reason: 'NotGated', message };
    }
  }
}

export function strayManifests({ delivery }: CompiledModel): Warning[] {
  return (delivery?.manifests ?? []).map(digestOf).flatMap((digest, at) => {
    if (delivery?.digests.includes(digest)) return [];
    const cause = `delivery.manifests[${at}] hashes to ${short(digest)}, which is none of the pin's digests`;
    return { reason: 'ManifestMismatch', message: `${cause}; it must be the exact text, as ${LOCK}` };
  });
}
