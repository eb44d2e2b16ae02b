import { stringify } from 'yaml';
import { isLock } from '../../core/llama/lock.ts';
import { originOf } from '../../core/registry/repository.ts';
import { isTooOld } from '../../core/registry/requires.ts';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { isThisMachine } from '../../core/upstream/address-guard.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { refusesOverflow, short } from '../../core/upstream/pin.ts';
import { modelName, versionRange } from '../../crds/src/fields.ts';
import type { BackendSpec } from '../../crds/src/inference-backend.ts';
import { API_VERSION, INFERENCE_BACKEND, PINNED_MODEL } from '../../crds/src/kinds.ts';
import { MIN_TOKENS } from '../../crds/src/pinned-model.ts';
import { blockScalar } from '../manifests/exact-text.ts';
import { KUBECTL_YAML } from '../manifests/yaml-schema.ts';
import { printable } from '../printable.ts';
import type { Lock } from './lock.ts';
import { nameForModel, nameForServer, unusedName } from './names.ts';
import { LLAMA_SERVER_PORT, OLLAMA_PORT, type ServedModel } from './server.ts';

/** Ollama's own default on modest hardware. */
const DEFAULT_TOKENS = 4096;
/** The least round window that holds a coding agent's first request. */
const AGENT_OPENING_TOKENS = 8192;
const AGENT_TOKENS = 32768;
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

/** The resources for models of one server as YAML, and what their author should know before committing them. */
export function draft(models: readonly PinnableModel[], options: DraftOptions): { yaml: string; hints: string[] } {
  const { service, backend, namespace = service?.namespace } = options;
  const backendName = backendNameOf(options);
  const settled = { ...options, namespace, backendName };
  const names = new Set<string>();
  const pins = models.map((observed) => {
    const name = options.name ?? unusedName(nameForModel(observed.model), names);
    names.add(name);
    const { yaml, hints } = draftModel(observed, name, settled);
    return { yaml, hints: hints.map((hint) => hint && (models.length > 1 ? `${observed.model}: ${hint}` : hint)) };
  });
  const [required] = models.flatMap(({ requires }) => requires ?? []).sort((a, b) => (isTooOld(a, b) ? 1 : -1));
  const backends = backend ? [] : models.slice(0, 1).map(({ runtime }) => draftBackend(runtime, required, settled));
  return {
    yaml: [...backends, ...pins].map(({ yaml }) => yaml).join(''),
    hints: [...[...pins, ...backends].flatMap(({ hints }) => hints), deliveryHint(models)].filter(
      (text) => typeof text === 'string',
    ),
  };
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
    !runtimeVersion && !runtime && 'no server was asked, so the backend has no runtimeVersion',
    'by default Ollama runs one request at a time for each model, and the rest wait inside it: set concurrency ' +
      'on the backend to its OLLAMA_NUM_PARALLEL, so that they wait in modelpin and can go to another backend',
    !service && addressHint(url),
  ];
  return { yaml, hints };
}

function draftModel(observed: PinnableModel, name: string, options: SettledOptions): Draft {
  const { namespace, backend, backendName, context } = options;
  const { model, digest, manifests, runtime, requires, lock, modelfileOutputTokens: output = 0 } = observed;
  if (!modelName.safeParse(model).success) {
    throw new Error(`a PinnedModel cannot name ${printable(model)}: give it a plainer name with 'ollama cp'`);
  }
  if (runtime && requires && isTooOld(runtime, requires)) {
    throw new Error(`${model} needs Ollama ${requires}, and runtimeVersion would be ${runtime}: upgrade Ollama first`);
  }
  const { tokens, hint } = chooseWindow(observed, context);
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
    hint,
    agentHint(observed, tokens),
    !runtime &&
      backend &&
      requires &&
      `it needs Ollama ${requires}: see that the runtimeVersion of ${backend} is no older`,
    manifests &&
      `${model} has a manifest for each runner (${manifests.map((row) => `${row.runner} ${short(row.digest)}`).join(', ')}), ` +
        'and any may answer: digest has the first, and alsoAccept the rest',
    countsBytes &&
      `Ollama ${runtime} cannot refuse a long prompt, so bytes will count as tokens, and ${templateReserve ?? 1024} are kept for the ` +
        'template (context.templateReserve); 0.12.6 and later count exactly',
    lock?.published === false &&
      `${lock.repositories.join(' or ')} must have its blobs, which was not checked: ` +
        "copy a model that was made with 'ollama create' to a registry with 'modelpin mirror', and list only that one",
  ];
  return { yaml: lock ? yaml + deliveryOf(lock) : yaml, hints };
}

/** The manifest is not last, where a lost line break at the end of the file would change it. */
function deliveryOf({ manifest, repositories }: Lock): string {
  const listed = stringify({ repositories }, STYLE).replace(/^(?=.)/gm, '    ');
  return `  delivery:\n    manifests:\n      - ${blockScalar(manifest, 6)}\n${listed}`;
}

function deliveryHint(models: readonly PinnableModel[]): string | false {
  const repositories = models.flatMap(({ lock }) => lock?.repositories ?? []);
  const hosts = [
    ...new Set(
      repositories.map((name) =>
        (name.startsWith('hf://') ? String(originOf(name)) : name).replace(/^https?:\/\/|\/.*/g, ''),
      ),
    ),
  ].join(' and ');
  return (
    hosts !== '' &&
    `a gate or 'modelpin sync' delivers a locked pin; for a cluster, add ${hosts} to the operator's allowedRegistries`
  );
}

function chooseWindow(observed: PinnableModel, wanted?: number): { tokens: number; hint?: string } {
  const { model, trainedTokens } = observed;
  const server = hasFiles(observed) ? 'llama-server' : 'Ollama';
  const most = trainedTokens ?? Number.POSITIVE_INFINITY;
  if (wanted !== undefined) {
    if (wanted <= most) return { tokens: wanted };
    throw new Error(
      `${model} was trained on ${most} tokens, and ${server} goes no higher: give --context ${most} or less`,
    );
  }
  const inUse = windowInUse(observed);
  const tokens = Math.min(inUse?.tokens ?? DEFAULT_TOKENS, most);
  if (tokens === most && hasFiles(observed)) return { tokens };
  if (tokens === most) return { tokens, hint: `the window is ${tokens} tokens, all that the model was trained on` };
  const source = inUse?.source ?? 'the default';
  const limit = trainedTokens ? `, up to ${trainedTokens}` : '';
  const hint = `the window is ${tokens} tokens, ${source}; --context sets another${limit}`;
  if (inUse || hasFiles(observed) || !observed.runtime) return { tokens, hint };
  const advice = "Ollama's own is 32768 or more on a large GPU, and shows only while the model is loaded";
  return { tokens, hint: `${hint}. ${advice}: to keep it, run the model and pin again` };
}

/** Undefined where the server does not show it. */
function windowInUse({ pinnedTokens, loadedTokens = 0, modelfileTokens = 0 }: PinnableModel) {
  if (pinnedTokens) return { tokens: pinnedTokens, source: "as the gate's pin has it" };
  // One client may have loaded it with less than the others get.
  if (loadedTokens > modelfileTokens && loadedTokens >= MIN_TOKENS) {
    return { tokens: loadedTokens, source: 'as the server has it loaded' };
  }
  return modelfileTokens >= MIN_TOKENS ? { tokens: modelfileTokens, source: "the Modelfile's num_ctx" } : undefined;
}

function agentHint(observed: PinnableModel, tokens: number): string | undefined {
  const { capabilities, trainedTokens = AGENT_TOKENS } = observed;
  if (hasFiles(observed) && !capabilities?.includes('tools')) return undefined;
  if (tokens >= AGENT_OPENING_TOKENS || capabilities?.includes('embedding')) return undefined;
  const advice =
    trainedTokens >= AGENT_OPENING_TOKENS
      ? `for one, give --context ${Math.min(trainedTokens, AGENT_TOKENS)}`
      : 'they need a model with a longer one';
  return `coding agents open with 6,000 to 7,500 tokens, which leaves no room in a window of ${tokens}: ${advice}`;
}

function addressHint(url: string): string {
  const { host } = hostAndPort(url);
  return isThisMachine(host)
    ? `${host} suits 'modelpin serve -f'; for a cluster, add --service NAMESPACE/NAME`
    : `for a cluster, add ${host} to the operator's allowedHosts, or give --service NAMESPACE/NAME`;
}

/** The text starts with `---`, so that several runs can append to one file. */
function resource(kind: string, metadata: object, spec: object): string {
  const document = { apiVersion: API_VERSION, kind, metadata, spec };
  return `---\n${stringify(document, STYLE)}`;
}
