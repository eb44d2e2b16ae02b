import * as z from 'zod';
import { describeIssues, isObject, type JsonObject, parseObject } from '../util/json.ts';
import { isKnownFeature, requiredFeatures, tooOldFor } from './features.ts';
import { type GatePolicy, gatePolicy } from './gate.ts';
import type { MeshName } from './mesh.ts';
import type { Target } from './schema.ts';
import { type Backend, backend, headerSafe, type Model, model, type Refusal } from './schema.ts';

export type { Address, Backend, Claim, Model, Refusal, Target } from './schema.ts';
export { OVERFLOW_ERRORS, PROTOCOL_NAMES, reportsDigests } from './schema.ts';

export const TABLE_CONFIG_MAP = 'modelpin-routes';
export const TABLE_KEY = 'table.json';
export const TABLE_VERSION = 1;

/** The folder that all of an injected pod's containers share, for Unix sockets. */
export const SOCKET_DIRECTORY = '/run/modelpin';

export interface Table {
  version: typeof TABLE_VERSION;
  revision: string;
  backends: Record<string, Backend>;
  models: Model[];
  refusals: Refusal[];
  /** Only in a gate's table. */
  gate?: GatePolicy | undefined;
  /** What this reader had to leave out, and why. It is not in the file. */
  unreadable?: string[];
}

/** A refusal to every sidecar but those that know all that it `requires`, which serve its `entry`. */
export type ConditionalModel = Refusal & { requires: string[]; entry: Model };

const frame = z.object({
  version: z.literal(TABLE_VERSION, `must be ${TABLE_VERSION}, the version that this sidecar reads`),
  revision: headerSafe,
  backends: z.record(z.string(), z.unknown()),
  models: z.array(z.custom<JsonObject>(isObject, 'must be an object')),
  refusals: z.array(z.custom<JsonObject>(isObject, 'must be an object')),
  gate: gatePolicy.optional(),
});

/** As much of a claim as can be read of any entry. */
const heldNames = z.object({
  resource: z.string().catch('(unnamed)'),
  names: z
    .array(headerSafe.optional().catch(undefined))
    .catch([])
    .transform((names) => names.filter((name) => name !== undefined)),
  default: z.boolean().catch(false),
});

const requirements = z.array(z.string());

export function allTargets({ models }: Table): Target[] {
  return models.flatMap(({ targets }) => targets);
}

/** How a model is written: as itself only if every sidecar from release 0.2 on would honour it, and its table needs no feature. */
export function writtenEntry(
  entry: Model,
  backends: Table['backends'],
  meshes: readonly MeshName[],
  tableRequires: readonly string[] = [],
): Model | ConditionalModel {
  const requires = [...requiredFeatures(entry, backends, meshes), ...tableRequires];
  if (requires.length === 0) return entry;
  return { ...heldNames.parse(entry), reason: tooOldFor(requires), requires, entry };
}

/**
 * Throws, naming the field at fault, only if the frame is wrong. An entry that cannot be honoured is refused alone:
 * to refuse the table would keep the last one in use, with pins that were since revoked.
 */
export function parseTable(text: string): Table {
  const json = parseObject(text);
  if (!json) throw new Error('not a whole JSON object');
  const { data, error } = frame.safeParse(json);
  if (error) throw new Error(describeIssues(error.issues));

  const backends = new Map(Object.entries(data.backends).map(([id, raw]) => [id, backend.safeParse(raw)]));
  const unreadable: string[] = [];

  function backendProblem(id: string): string | undefined {
    const parsed = backends.get(id);
    if (!parsed) return `it uses backend ${id}, which the table lacks`;
    return parsed.error && `this sidecar cannot read backend ${id} (${describeIssues(parsed.error.issues)})`;
  }

  function refuse(raw: JsonObject, reason: string): Refusal {
    const claim = heldNames.parse(raw);
    unreadable.push(`${claim.resource}: ${reason}`);
    return { ...claim, reason };
  }

  function readModel(raw: JsonObject, entry: unknown): Model | Refusal {
    const { data: parsed, error } = model.safeParse(entry);
    if (error) return refuse(raw, `this sidecar cannot read its entry (${describeIssues(error.issues)})`);
    const problems = parsed.targets.flatMap(({ backend }) => backendProblem(backend) ?? []);
    const targets = parsed.targets.filter(({ backend }) => !backendProblem(backend));
    if (targets.length === 0) return refuse(raw, problems.join('; '));
    unreadable.push(...problems.map((problem) => `${parsed.resource}: ${problem}`));
    return { ...parsed, targets };
  }

  function readRefusal(raw: JsonObject): Model | Refusal {
    const requires = requirements.safeParse(raw.requires).data;
    if (!requires) return { ...heldNames.parse(raw), reason: String(raw.reason ?? 'the table gives no reason') };
    const unknown = requires.filter((feature) => !isKnownFeature(feature));
    return unknown.length > 0 ? refuse(raw, tooOldFor(unknown)) : readModel(raw, raw.entry);
  }

  const entries = [...data.models.map((raw) => readModel(raw, raw)), ...data.refusals.map(readRefusal)];
  // In the compiler's order, wherever an entry was written.
  entries.sort((a, b) => Number(a.resource > b.resource) - Number(a.resource < b.resource));
  return {
    ...data,
    ...(data.gate?.passWithLimits && { gate: { ...data.gate, unpinned: 'Pass' } }),
    backends: Object.fromEntries([...backends].flatMap(([id, { data }]) => (data ? [[id, data]] : []))),
    models: entries.filter((entry) => 'targets' in entry),
    refusals: entries.filter((entry) => 'reason' in entry),
    ...(unreadable.length > 0 && { unreadable }),
  };
}
