import { digestOf, isIndex, type Manifest, parseManifest } from '../core/registry/manifest.ts';
import type { DeliveryEntry } from '../core/table/delivery.ts';
import { canonicalName } from '../core/table/model-name.ts';
import type { Model } from '../core/table/table.ts';
import { short } from '../core/upstream/pin.ts';
import { messageOf } from '../core/util/errors.ts';
import { DeliveryError } from './error.ts';
import type { Trial } from './ollama/trial.ts';

/** What one PinnedModel wants under one name on this server. */
export interface PinOnServer {
  resource: string;
  model: string;
  digest: string;
  /** Every digest that the pin accepts, including `digest`. */
  accepted: readonly string[];
  trial: Trial;
  /** The table gave it this name for clients too, as the oldest pin that claims it. */
  named: boolean;
  delivery: DeliveryEntry | undefined;
}

export type DeliveredPin = PinOnServer & { delivery: DeliveryEntry };

export function isDelivered(pin: PinOnServer): pin is DeliveredPin {
  return pin.delivery !== undefined;
}

/** Groups the pins by canonical name, and leaves out the names that no pin delivers. */
export function pinsByName(models: readonly Model[]): Map<string, PinOnServer[]> {
  const pins = models.flatMap(({ resource, names, targets, context: { tokens }, timeoutMs, delivery }) =>
    targets.flatMap(({ model, digests: accepted, runnerOptions }): PinOnServer[] => {
      const named = names.some((name) => canonicalName(name) === canonicalName(model));
      const trial = { tokens, runnerOptions, timeoutMs };
      return accepted?.[0] ? [{ resource, model, digest: accepted[0], accepted, trial, named, delivery }] : [];
    }),
  );
  const groups = Map.groupBy(pins, ({ model }) => canonicalName(model));
  return new Map([...groups].filter(([, group]) => group.some(isDelivered)));
}

/** Each check of each pin asks, and a manifest can have a thousand layers. */
const parsed = new WeakMap<DeliveryEntry, Map<string, Manifest | DeliveryError>>();

/** The manifest of the pins' digest, or why there is none to deliver. */
export function manifestOf(pins: readonly DeliveredPin[], digest: string): Manifest | DeliveryError {
  for (const { delivery } of pins) {
    const manifests = parsed.get(delivery) ?? new Map(delivery.manifests.map((text) => [digestOf(text), parse(text)]));
    parsed.set(delivery, manifests);
    const manifest = manifests.get(digest);
    if (manifest) return manifest;
  }
  return new DeliveryError(
    'NoManifest',
    `no manifest in delivery.manifests hashes to ${short(digest)}: 'modelpin pin --lock' writes it`,
  );
}

function parse(text: string): Manifest | DeliveryError {
  try {
    return parseManifest(text);
  } catch (error) {
    return new DeliveryError(isIndex(text) ? 'ManifestList' : 'ManifestInvalid', `the manifest ${messageOf(error)}`);
  }
}
