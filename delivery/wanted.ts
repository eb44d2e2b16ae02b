// Which version one name should have, when several pins have a say or the pinned one cannot be had.
import type { Descriptor, Manifest } from '../core/registry/manifest.ts';
import { short } from '../core/upstream/pin.ts';
import { DeliveryError } from './error.ts';
import { has, type Installed } from './ollama/installed.ts';
import { type DeliveredPin, isDelivered, manifestOf, type PinOnServer } from './pins.ts';

export interface Wanted {
  model: string;
  digest: string;
  manifest: Manifest | DeliveryError;
  /** The pins that delivery follows. They all pin one digest. */
  pins: DeliveredPin[];
  /** The other pins on the name. */
  others: PinOnServer[];
  /** Set for an earlier version that stands in for the pinned one. */
  isFallback?: boolean;
}

/** If pins disagree, the one whose digest the server already has wins, so a new pin cannot break an old one. */
export function chooseWanted(all: readonly PinOnServer[], { rows, versions }: Installed): Wanted {
  const rank = ({ digest, named }: PinOnServer) =>
    4 * Number(has(rows, digest)) + 2 * Number(has(versions, digest)) + +named;
  const delivered = all.filter(isDelivered);
  const { model, digest } = delivered.reduce((best, pin) => (rank(pin) > rank(best) ? pin : best));
  const pins = delivered.filter((pin) => pin.digest === digest);
  const others = all.filter((pin) => !isDelivered(pin) || pin.digest !== digest);
  return { model, digest, pins, others, manifest: manifestOf(pins, digest) };
}

export function accepts({ pins }: Wanted, digest: string | undefined): boolean {
  return digest !== undefined && pins.some(({ accepted }) => accepted.includes(digest));
}

export function conflict(model: string, other: Pick<PinOnServer, 'resource' | 'digest'>): DeliveryError {
  return new DeliveryError(
    'Conflict',
    `PinnedModel ${other.resource} wants ${model} on this server as ${short(other.digest)}: give one of them another name`,
  );
}

/**
 * What to deliver while the pinned version fails, so that a roll which is stuck does not stop repairs: the accepted
 * version that the name has, or else the first that Git has a manifest for.
 */
export function fallbackOf(wanted: Wanted, { rows }: Installed): Wanted | undefined {
  const earlier = acceptedVersions({ ...wanted, isFallback: true }).filter(({ digest }) => digest !== wanted.digest);
  return (
    earlier.find(({ digest }) => has(rows, digest)) ??
    earlier.find(({ manifest }) => !(manifest instanceof DeliveryError))
  );
}

export function blobsOf({ manifest }: Wanted): Descriptor[] {
  return manifest instanceof DeliveryError ? [] : manifest.blobs;
}

/** The blobs of every accepted version, each once. */
export function acceptedBlobs(wanted: Wanted): Descriptor[] {
  const blobs = acceptedVersions(wanted).flatMap(blobsOf);
  return [...new Map(blobs.map((blob) => [blob.digest, blob])).values()];
}

function acceptedVersions(wanted: Wanted): Wanted[] {
  const digests = new Set(wanted.pins.flatMap(({ accepted }) => accepted));
  return [...digests].map((digest) => ({ ...wanted, digest, manifest: manifestOf(wanted.pins, digest) }));
}
