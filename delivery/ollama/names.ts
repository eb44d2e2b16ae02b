// The names under which delivery keeps models in Ollama. They are all its state, so a restart loses none.
import { hash } from 'node:crypto';
import { canonicalName, parseName } from '../../core/table/model-name.ts';

/** No pull can resolve it. */
const VERSION_HOST = 'modelpin.invalid';
const VERSION = /^modelpin\.invalid\/(?:(delivered|replaced)-)?([a-p]{10})-([a-p]{12})\//;
const SCRATCH = /^127\.0\.0\.1:\d+\/(modelpin\/([a-p]{10}|repair|probe|transit):.*)/;

/** Owns the scratch model that records a repair under way. */
export const REPAIR_OWNER = 'repair';
/** Owns the scratch model that shows which folder Ollama uses. */
export const PROBE_OWNER = 'probe';
/** Owns the scratch models that a repair makes and removes at once. */
export const TRANSIT_OWNER = 'transit';

/**
 * How a version came to the server. Only a `delivered` one may be removed. A `found` one had the pinned name and was
 * accepted, and a `replaced` one had it and was not. Either may be someone's own work, and exist nowhere else.
 */
export type Origin = 'delivered' | 'found' | 'replaced';
export const ORIGINS: readonly Origin[] = ['found', 'replaced', 'delivered'];

/** Stands for a model's name within those of its versions and scratch models. */
export function ownerId(model: string): string {
  return letters(hash('sha256', canonicalName(model)), 10);
}

/** The second name of one version. It ends as the model's name does, since Ollama picks some templates by the name. */
export function versionName(model: string, digest: string, origin: Origin): string {
  const namespace = `${origin === 'found' ? '' : `${origin}-`}${ownerId(model)}-${letters(digest, 12)}`;
  const parts = parseName(model);
  return `${VERSION_HOST}/${namespace}/${parts.model}:${parts.tag}`;
}

/** Undefined unless this is a second name. */
export function originOf(name: string): Origin | undefined {
  const parts = VERSION.exec(canonicalName(name));
  return parts ? (ORIGINS.find((origin) => origin === parts[1]) ?? 'found') : undefined;
}

/** Whether this is a second name that was made for this digest. */
export function isNameOf(name: string, digest: string): boolean {
  return VERSION.exec(canonicalName(name))?.[3] === letters(digest, 12);
}

/** A scratch model's name without its host, which is a loopback port of this process. */
export function scratchPath(owner: string, digest: string): string {
  return `modelpin/${owner}:${letters(digest, 12)}`;
}

/** Undefined unless this is a scratch model's name. */
export function scratchPathOf(name: string): string | undefined {
  return SCRATCH.exec(canonicalName(name))?.[1];
}

/** Undefined for a name that delivery did not make. */
export function ownerOf(name: string): string | undefined {
  const canonical = canonicalName(name);
  return (VERSION.exec(canonical) ?? SCRATCH.exec(canonical))?.[2];
}

/** Spells hex digits as letters, since Ollama takes a `26b` or `e4b` anywhere in a name for the model's size. */
function letters(hex: string, length: number): string {
  return [...hex.slice(0, length)].map((digit) => 'abcdefghijklmnop'[Number.parseInt(digit, 16)]).join('');
}
