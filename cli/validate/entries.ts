import * as z from 'zod';
import { authSchema, tlsSchema } from '../../core/table/access.ts';
import { reportsDigests } from '../../core/table/schema.ts';
import type { Pin } from '../../core/upstream/pin.ts';
import { serverName } from '../../core/upstream/pin.ts';
import { versionRange } from '../../crds/src/fields.ts';
import { INFERENCE_BACKEND } from '../../crds/src/kinds.ts';
import { acceptedDigests } from '../../operator/compile/model.ts';
import { keyOf } from '../../operator/kube/store.ts';
import { type ModelManifest, validModels } from '../manifests/cross-check.ts';
import type { Path } from '../manifests/problem.ts';
import type { KubeManifest } from '../manifests/read.ts';
import { serverUrl } from '../pin/server.ts';

/** A live server, and the backend that it stands for: `name` or `namespace/name`. */
export interface ComparedServer {
  url: string;
  backend?: string | undefined;
}

/** One entry of a model's `spec.backends`. */
export interface Entry {
  model: KubeManifest;
  /** Undefined if it is not in the files. */
  backend: KubeManifest | undefined;
  /** `namespace/name` of the backend. */
  id: string;
  server: string;
  url: string | undefined;
  access: Pick<z.output<typeof backendFacts>, 'auth' | 'tls'>;
  pin: Pin;
  tokens: number;
  /** Where the model's name and its digest are written. */
  paths: { model: Path; digest: Path };
}

/** Read field by field, as a backend's address often holds a variable, and is not needed here. */
const backendFacts = z
  .object({
    protocol: z.string().catch('Ollama'),
    gate: z.unknown().optional(),
    url: z.string().transform(serverUrl).optional().catch(undefined),
    runtimeVersion: versionRange.optional().catch(undefined),
    auth: authSchema.optional().catch(undefined),
    tls: tlsSchema.optional().catch(undefined),
  })
  .catch({ protocol: 'Ollama' });

/** By `namespace/name`. A llama-server with no gate counts as OpenAI, as it does in a table. */
export function protocolsOf(manifests: readonly KubeManifest[]): Map<string, string> {
  const backends = manifests.filter(({ kind }) => kind === INFERENCE_BACKEND.kind);
  return new Map(
    backends.map((backend) => {
      const { protocol, gate } = backendFacts.parse(backend.written);
      return [keyOf(backend), protocol === 'LlamaServer' && !gate ? 'OpenAI' : protocol];
    }),
  );
}

/** The entries that name a backend which reports digests. */
export function listEntries(manifests: readonly KubeManifest[]): Entry[] {
  const backends = new Map(
    manifests.filter(({ kind }) => kind === INFERENCE_BACKEND.kind).map((backend) => [keyOf(backend), backend]),
  );
  const protocols = protocolsOf(manifests);
  return validModels(manifests)
    .flatMap(refsOf)
    .flatMap(({ model, ref, name, digests, paths }): Entry[] => {
      const id = `${model.metadata.namespace}/${ref.name}`;
      const backend = backends.get(id);
      const { url, runtimeVersion, auth, tls } = backendFacts.parse(backend?.written);
      if (!reportsDigests(protocols.get(id) ?? 'Ollama')) return [];
      const pin = { model: name, digests, runtimeVersion };
      const server = serverName(protocols.get(id));
      return [
        { model, backend, id, server, url, access: { auth, tls }, pin, tokens: model.spec.context.tokens, paths },
      ];
    });
}

/** Each entry of `spec.backends`, with what it inherits from the spec filled in. */
export function refsOf(model: ModelManifest) {
  const { spec } = model;
  return spec.backends.map((ref, index) => {
    const pathOf = (key: 'model' | 'digest') => (ref[key] ? ['spec', 'backends', index, key] : ['spec', key]);
    const paths = { model: pathOf('model'), digest: pathOf('digest') };
    const digests = ref.unverified ? null : acceptedDigests(spec, ref);
    return { model, ref, name: ref.model ?? spec.model, digests, paths };
  });
}

/** A server given with no backend's name stands for the backends that have its URL or, if none has, for all. */
export function entriesFor({ url, backend }: ComparedServer, entries: readonly Entry[]): readonly Entry[] {
  if (backend) return entries.filter(({ id }) => id === backend || id.endsWith(`/${backend}`));
  const own = entries.filter((entry) => entry.url === url);
  return own.length > 0 ? own : entries;
}
