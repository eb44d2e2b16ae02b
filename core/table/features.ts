import { type MeshName, partsRequests } from './mesh.ts';
import type { Backend, Model } from './schema.ts';

/** `meshes` are those that the table's namespace puts its pods in. */
type Uses = (model: Model, backends: Readonly<Record<string, Backend>>, meshes: readonly MeshName[]) => boolean;

/**
 * Features that an older sidecar would drop in silence, and so serve wrongly. A field whose absence makes a
 * sidecar refuse more needs no entry. The names are part of the table's format.
 */
const FEATURES: Record<string, Uses> = {
  mesh: ({ targets }, backends, meshes) =>
    targets.some(({ backend: id, digests }) => {
      const backend = backends[id];
      return digests && backend && !backend.gate && meshes.some((mesh) => partsRequests(mesh, backend));
    }),
  minGpuPercent: ({ targets }, backends) => targets.some(({ backend }) => backends[backend]?.minGpuPercent),
};

/** Every pin in the table of a gate with `limits` requires this. No sidecar's table has it. */
export const LIMITS_FEATURE = 'limits';

/** A table that release 0.2 stored may require these. Every sidecar knows them, so they are no longer written. */
const SETTLED = ['runnerOptions', 'canary', 'auth', 'tls'];

export function requiredFeatures(...subject: Parameters<Uses>): string[] {
  return Object.entries(FEATURES).flatMap(([name, uses]) => (uses(...subject) ? name : []));
}

export function isKnownFeature(name: string): boolean {
  return Object.hasOwn(FEATURES, name) || name === LIMITS_FEATURE || SETTLED.includes(name);
}

export function tooOldFor(features: readonly string[]): string {
  return `this ${features.includes(LIMITS_FEATURE) ? 'gate' : 'sidecar'} is too old for ${features.join(' and ')}; restart the pod`;
}
