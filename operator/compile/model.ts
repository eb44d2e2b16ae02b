import * as z from 'zod';
import { canonicalName } from '../../core/table/model-name.ts';
import { reportsDigests } from '../../core/table/schema.ts';
import type { Backend, Claim, Model, Target } from '../../core/table/table.ts';
import { bareDigest } from '../../core/upstream/ollama-api.ts';
import { parseDuration } from '../../core/util/duration.ts';
import { describeIssues } from '../../core/util/json.ts';
import type { DeliverySpec } from '../../crds/src/delivery.ts';
import type { LabelSelector } from '../../crds/src/label-selector.ts';
import { type BackendRef, consumers, type ModelSpec, modelSpec } from '../../crds/src/pinned-model.ts';
import { keyOf } from '../kube/store.ts';
import { type CompiledBackend, presetProblem } from './backend.ts';
import { failed, type Resolved, type Resource } from './resources.ts';

/** One entry of `spec.backends`, by its name. */
export type CompiledTarget = { name: string } & Resolved<{ target: Target; backend: Backend }>;

/** A PinnedModel as every namespace would get it, before conflicts over its names are resolved. */
export type CompiledModel = {
  id: string;
  namespace: string;
  createdAt: string;
  /** `spec.model` first, then the aliases, each model name once. */
  names: string[];
  default: boolean;
  consumers: LabelSelector;
  /** The backends that it names and what each calls it, even if the spec is invalid. */
  refs: { name: string; model: string | undefined }[];
  targets: CompiledTarget[];
  /** Apart from its entry, as only gates are told. `digests` are all that the pin accepts, on any backend. */
  delivery?: DeliverySpec & { digests: string[] };
} & Resolved<Omit<Model, keyof Claim>>;

/** Looks up a compiled InferenceBackend by `namespace/name`. */
export type Backends = (id: string) => Resolved<CompiledBackend> | undefined;

const usableName = z
  .string()
  .regex(/^[!-~]{1,350}$/)
  .optional()
  .catch(undefined);
/** Reads the names out of any spec, so that an invalid pin still holds them and no other model takes them over. */
const claims = z
  .object({
    model: usableName,
    aliases: z.array(usableName).catch([]),
    default: z.boolean().catch(false),
    backends: z.array(z.object({ name: usableName, model: usableName }).catch({})).catch([]),
    consumers: consumers.catch({ namespaceSelector: {} }),
  })
  .catch({ aliases: [], default: false, backends: [], consumers: { namespaceSelector: {} } });

export function compileModel(resource: Resource, backends: Backends): CompiledModel {
  const { namespace, creationTimestamp = '' } = resource.metadata;
  const claimed = claims.parse(resource.spec);
  const identity = {
    id: keyOf(resource),
    namespace,
    createdAt: creationTimestamp,
    names: distinctNames([claimed.model, ...claimed.aliases].filter((name) => name !== undefined)),
    default: claimed.default,
    consumers: claimed.consumers.namespaceSelector,
    refs: claimed.backends.flatMap(({ name, model = claimed.model }) => (name ? { name, model } : [])),
  };

  const { data: spec, error } = modelSpec.safeParse(resource.spec);
  if (error) return { ...identity, targets: [], ...failed('InvalidSpec', describeIssues(error.issues, ['spec'])) };

  const targets = spec.backends.map((ref) => ({ name: ref.name, ...compileTarget(spec, ref, namespace, backends) }));
  const usable = targets.flatMap(({ value }) => value?.target ?? []);
  const delivery = spec.delivery && {
    ...spec.delivery,
    digests: spec.backends.flatMap((ref) => acceptedDigests(spec, ref)),
  };
  const valid = { ...identity, targets, ...(delivery && { delivery }) };
  if (usable.length > 0) return { ...valid, value: tableEntry(spec, usable) };

  const message = targets.map(({ name, problem }) => `${name}: ${problem?.message}`).join('; ');
  return { ...valid, ...failed(targets[0]?.problem?.reason ?? 'BackendNotFound', message) };
}

function compileTarget(
  spec: ModelSpec,
  ref: BackendRef,
  namespace: string,
  backends: Backends,
): Resolved<{ target: Target; backend: Backend }> {
  const id = `${namespace}/${ref.name}`;
  const { value, problem } = backends(id) ?? failed('BackendNotFound', `InferenceBackend ${id} does not exist`);
  if (problem) return { problem };
  const { backend } = value;
  if (!reportsDigests(backend.protocol) && !ref.unverified) {
    const other = value.protocol === 'LlamaServer' ? 'give the backend a gate, or ' : '';
    return failed('CannotVerify', `${value.protocol} servers report no digest: ${other}use it with unverified: true`);
  }
  if (ref.presetOptions && backend.protocol !== 'LlamaServer') {
    return failed('InvalidSpec', 'presetOptions are for LlamaServer with a gate: remove them from this entry');
  }
  const badOption = presetProblem(ref.presetOptions);
  if (badOption) return failed('InvalidSpec', badOption);
  const presetOptions = { ...value.presetOptions, ...ref.presetOptions };
  const runnerOptions = { ...value.runnerOptions, ...ref.runnerOptions };
  const tuned = Object.keys(runnerOptions).length > 0;
  if (tuned && backend.protocol !== 'Ollama') {
    return failed('InvalidSpec', `${value.protocol} servers take no runnerOptions: remove them from this entry`);
  }
  const target: Target = {
    backend: id,
    model: ref.model ?? spec.model,
    digests: ref.unverified ? null : acceptedDigests(spec, ref),
    priority: ref.priority ?? value.priority,
    weight: ref.weight ?? value.weight,
    ...(tuned && { runnerOptions }),
    ...(Object.keys(presetOptions).length > 0 && { presetOptions }),
  };
  return { value: { target, backend } };
}

/** A backend with its own digest holds other weights, so the model's `alsoAccept` does not carry over to it. */
export function acceptedDigests(spec: ModelSpec, ref: BackendRef): string[] {
  const inherited = ref.digest === undefined ? spec.alsoAccept : [];
  const digests = [ref.digest ?? spec.digest, ...(ref.alsoAccept ?? inherited)];
  return [...new Set(digests.filter((digest) => digest !== undefined).map(bareDigest))];
}

/** An optional field is left out at its default, so that an upgrade of the operator alone changes no table. */
function tableEntry(spec: ModelSpec, targets: Target[]): Omit<Model, keyof Claim> {
  const { overflowErrors, truncateEmbeddings, ...context } = spec.context;
  return {
    model: spec.model,
    digest: spec.digest && bareDigest(spec.digest),
    targets,
    spillover: spec.spillover,
    context: {
      ...context,
      maxOutputTokens: context.maxOutputTokens ?? context.tokens,
      ...(overflowErrors !== 'Http413' && { overflowErrors }),
      ...(truncateEmbeddings && { truncateEmbeddings }),
    },
    defaults: spec.defaults,
    keepAlive: spec.keepAlive === '-1' ? -1 : spec.keepAlive,
    ...(spec.allowUnload && { allowUnload: true }),
    timeoutMs: parseDuration(spec.timeout),
    queue: { size: spec.queue.size, timeoutMs: parseDuration(spec.queue.timeout) },
  };
}

function distinctNames(names: string[]): string[] {
  return [...Map.groupBy(names, canonicalName).values()].flatMap((spellings) => spellings.slice(0, 1));
}
