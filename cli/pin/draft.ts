import { stringify } from 'yaml';
import { isLock } from '../../core/llama/lock.ts';
import { originOf } from '../../core/registry/repository.ts';
import { isTooOld } from '../../core/registry/requires.ts';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { isThisMachine } from '../../core/upstream/address-guard.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { refusesOverflow, short } from '../../core/upstream/pin.ts';
import { LLAMA_SERVER_PORT, OLLAMA_PORT } from '../../core/util/ports.ts';
import { modelName, versionRange } from '../../crds/src/fields.ts';
import type { BackendSpec } from '../../crds/src/inference-backend.ts';
import { API_VERSION, INFERENCE_BACKEND, PINNED_MODEL } from '../../crds/src/kinds.ts';
import { MIN_TOKENS } from '../../crds/src/pinned-model.ts';
import { blockScalar } from '../manifests/exact-text.ts';
import { KUBECTL_YAML } from '../manifests/yaml-schema.ts';
import { printable } from '../printable.ts';
import type { Lock } from './lock.ts';
import { nameForModel, nameForServer, unusedName } from './names.ts';
import type { ServedModel } from './server.ts';

/** Ollama's own default on modest hardware. */
const DEFAULT_TOKENS = 4096;
/** The least round window that holds a coding agent's first request. */
const AGENT_OPENING_TOKENS = 8192;
const NAMES_IN_A_HINT = 3;
/** Quotes whatever either kubectl or a strict YAML 1.1 reader would not take for text. */
const STYLE = { version: '1.1', compat: KUBECTL_YAML.customTags, lineWidth: 0 } as const;

export interface ServiceRef {
  namespace: string;
  name: string;
  /** Unset: the usual one of its kind of server. */
  port?: number | undefined;
}

export interface DraftOptions {
  url: string;
  service?: ServiceRef;
  namespace?: string;
  name?: string;
  backendName?: string;
  /** A backend that exists already, and is not printed. */
  backend?: string;
  context?: number;
  fields?: Pick<BackendSpec, 'auth' | 'tls'>;
  protocol?: 'LlamaServer' | undefined;
}

/** A model that was read from a registry has no runtime. */
export type PinnableModel = Omit<ServedModel, 'runtime'> & {
  runtime?: string;
  lock?: Lock;
  annotations?: Record<string, string> | undefined;
  hints?: readonly string[];
};

/** Whether it is for llama-server. */
export function hasFiles({ lock }: PinnableModel): boolean {
  return lock !== undefined && isLock(lock.manifest);
}

interface Draft {
  yaml: string;
  hints: (string | false | undefined)[];
}

interface ModelHint {
  model: string;
  text: string;
}

/** The resources for models of one server as YAML, and what their author has to see to before committing them. */
export function draft(models: readonly PinnableModel[], options: DraftOptions): { yaml: string; hints: string[] } {
  const { service, backend, namespace = service?.namespace } = options;
  const backendName = backendNameOf(options);
  const settled = { ...options, namespace, backendName };
  const names = new Set<string>();
  const pins = models.map((observed) => {
    const name = options.name ?? unusedName(nameForModel(observed.model), names);
    names.add(name);
    return { model: observed.model, ...draftModel(observed, name, settled) };
  });
  const [required] = models.flatMap(({ requires }) => requires ?? []).sort((a, b) => (isTooOld(a, b) ? 1 : -1));
  const backends = backend ? [] : models.slice(0, 1).map(({ runtime }) => draftBackend(runtime, required, settled));
  const ofModels = pins.flatMap(({ model, hints }) => hints.flatMap((text) => (text ? { model, text } : [])));
  const hints = [
    ...onceEach([...windowHints(models, options), ...ofModels], models.length),
    ...backends.flatMap(({ hints }) => hints),
    backend &&
      required &&
      !models.some(({ runtime }) => runtime) &&
      `Ollama ${required} is needed: see that the runtimeVersion of ${backend} is no older`,
    clusterHint(models, options),
  ];
  return {
    yaml: [...backends, ...pins].map(({ yaml }) => yaml).join(''),
    hints: hints.filter((text) => typeof text === 'string'),
  };
}

/** A hint names its models, unless it is for all of them. */
function onceEach(hints: readonly ModelHint[], modelCount: number): string[] {
  return [...Map.groupBy(hints, ({ text }) => text)].map(([text, group]) => {
    if (group.length === modelCount) return text;
    const names = group.slice(0, NAMES_IN_A_HINT).map(({ model }) => model);
    const more = group.length - names.length;
    return `${names.join(', ')}${more > 0 ? ` and ${more} more` : ''}: ${text}`;
  });
}

export function backendNameOf({ backend, backendName, service, url, protocol }: DraftOptions): string {
  return (
    backend ??
    backendName ??
    service?.name ??
    nameForServer(url, protocol && { stem: 'llama', port: LLAMA_SERVER_PORT })
  );
}

type SettledOptions = DraftOptions & { backendName: string };

function draftBackend(runtime: string | undefined, required: string | undefined, options: SettledOptions): Draft {
  const { url, service, namespace, backendName, fields, protocol } = options;
  const port = service?.port ?? (protocol ? LLAMA_SERVER_PORT : OLLAMA_PORT);
  const address = service ? { service: { name: service.name, port } } : { url };
  const metadata = { name: backendName, namespace };
  if (protocol) {
    const yaml = resource(INFERENCE_BACKEND.kind, metadata, { protocol, ...address, ...fields, gate: {} });
    const label = `label the server's pod ${GATE_LABEL}: ${backendName}, so that it gets a gate`;
    return {
      yaml,
      hints: [service ? label : `run 'modelpin gate' at ${url}; for a cluster, give --service NAMESPACE/NAME`],
    };
  }
  const runtimeVersion = runtime ? versionRange.safeParse(runtime).data : required && `>=${required}`;
  const yaml = resource(INFERENCE_BACKEND.kind, metadata, { ...address, ...fields, runtimeVersion });
  const hints = [
    runtime &&
      !runtimeVersion &&
      `Ollama reports ${runtime}, which is no release number, so runtimeVersion is left out`,
  ];
  return { yaml, hints };
}

function draftModel(observed: PinnableModel, name: string, options: SettledOptions): Draft {
  const { namespace, backendName, context } = options;
  const { model, digest, manifests, runtime, requires, lock, modelfileOutputTokens: output = 0 } = observed;
  if (!modelName.safeParse(model).success) {
    throw new Error(`a PinnedModel cannot name ${printable(model)}: give it a plainer name with 'ollama cp'`);
  }
  if (runtime && requires && isTooOld(runtime, requires)) {
    throw new Error(`${model} needs Ollama ${requires}, and runtimeVersion would be ${runtime}: upgrade Ollama first`);
  }
  const tokens = chooseWindow(observed, context);
  const countsBytes = runtime !== undefined && !refusesOverflow(runtime);
  // Where bytes are counted, the default of 1024 would leave a small window no room at all.
  const templateReserve = countsBytes && tokens < 4096 ? Math.floor(tokens / 4) : undefined;
  // A pin's output limit replaces the Modelfile's. Where bytes are counted, it also takes room from the prompt.
  const defaultOutputTokens = output > 0 && output <= (countsBytes ? tokens / 2 : tokens) ? output : undefined;
  const yaml = resource(
    PINNED_MODEL.kind,
    { name, namespace, annotations: observed.annotations },
    {
      model,
      digest: `sha256:${digest}`,
      alsoAccept: manifests?.slice(1).map((row) => `sha256:${row.digest}`),
      backends: [{ name: backendName }],
      context: { tokens, defaultOutputTokens, templateReserve },
    },
  );
  const hints = [
    ...(observed.hints ?? []),
    manifests &&
      `there is a manifest for each runner (${manifests.map((row) => `${row.runner} ${short(row.digest)}`).join(', ')}), ` +
        'and any may answer: digest has the first, and alsoAccept the rest',
    countsBytes &&
      `Ollama ${runtime} cannot refuse a long prompt, so bytes will count as tokens: use 0.12.6 or later to count exactly`,
    lock?.published === false &&
      "delivery.repositories was not checked: if a model was made with 'ollama create', copy it to a registry with " +
        "'modelpin mirror', and list only that registry",
  ];
  return { yaml: lock ? yaml + deliveryOf(lock) : yaml, hints };
}

/** The manifest is not last, where a lost line break at the end of the file would change it. */
function deliveryOf({ manifest, repositories }: Lock): string {
  const listed = stringify({ repositories }, STYLE).replace(/^(?=.)/gm, '    ');
  return `  delivery:\n    manifests:\n      - ${blockScalar(manifest, 6)}\n${listed}`;
}

/** What the resources need in a cluster, and not under 'modelpin serve'. */
function clusterHint(models: readonly PinnableModel[], { url, service, backend, protocol }: DraftOptions) {
  const repositories = models.flatMap(({ lock }) => lock?.repositories ?? []);
  const hosts = [
    ...new Set(
      repositories.map((name) =>
        (name.startsWith('hf://') ? String(originOf(name)) : name).replace(/^https?:\/\/|\/.*/g, ''),
      ),
    ),
  ].join(' and ');
  const steps = [
    !service && !backend && !protocol && addressStep(url),
    hosts && `add ${hosts} to the operator's allowedRegistries`,
  ].filter(Boolean);
  return steps.length > 0 && `for a cluster, ${steps.join('; also ')}`;
}

function addressStep(url: string): string {
  const { host } = hostAndPort(url);
  const step = 'give --service NAMESPACE/NAME';
  return isThisMachine(host) ? step : `${step}, or add ${host} to the operator's allowedHosts`;
}

function chooseWindow(observed: PinnableModel, wanted?: number): number {
  const { model, trainedTokens } = observed;
  const server = hasFiles(observed) ? 'llama-server' : 'Ollama';
  const most = trainedTokens ?? Number.POSITIVE_INFINITY;
  if (wanted !== undefined) {
    if (wanted <= most) return wanted;
    throw new Error(
      `${model} was trained on ${most} tokens, and ${server} goes no higher: give --context ${most} or less`,
    );
  }
  return Math.min(windowInUse(observed) ?? DEFAULT_TOKENS, most);
}

/** Undefined where the server does not show it. */
function windowInUse({ pinnedTokens, loadedTokens = 0, modelfileTokens = 0 }: PinnableModel): number | undefined {
  // One client may have loaded it with less than the others get.
  const tokens = Math.max(loadedTokens, modelfileTokens);
  return pinnedTokens || (tokens >= MIN_TOKENS ? tokens : undefined);
}

/** One text for all the windows that could be larger, and that are either a guess or too small for a coding agent. */
function windowHints(models: readonly PinnableModel[], { context }: DraftOptions): ModelHint[] {
  if (context !== undefined) return [];
  const isGuess = (observed: PinnableModel) => windowInUse(observed) === undefined;
  const small = models
    .filter((observed) => chooseWindow(observed) !== observed.trainedTokens)
    .filter((observed) => isGuess(observed) || keepsOutAgents(observed));
  const sizes = new Set(small.map((observed) => chooseWindow(observed)).sort((a, b) => a - b));
  const mayLoadLarger = small.some((observed) => isGuess(observed) && observed.runtime && !hasFiles(observed));
  const text =
    `the window is ${[...sizes].join(' or ')} tokens, and a longer prompt is refused: give --context for more` +
    (mayLoadLarger ? ", or run the model and pin again to take Ollama's own window" : '') +
    (small.some(keepsOutAgents) ? '. Coding agents open with 6,000 to 7,500 tokens' : '');
  return small.map(({ model }) => ({ model, text }));
}

function keepsOutAgents(observed: PinnableModel): boolean {
  const { capabilities } = observed;
  const suitsAgents = hasFiles(observed) ? capabilities?.includes('tools') : !capabilities?.includes('embedding');
  return Boolean(suitsAgents) && chooseWindow(observed) < AGENT_OPENING_TOKENS;
}

/** The text starts with `---`, so that several runs can append to one file. */
function resource(kind: string, metadata: object, spec: object): string {
  const document = { apiVersion: API_VERSION, kind, metadata, spec };
  return `---\n${stringify(document, STYLE)}`;
}
