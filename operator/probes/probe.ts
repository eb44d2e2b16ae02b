import { canonicalName } from '../../core/table/model-name.ts';
import type { Backend } from '../../core/table/table.ts';
import { type Access, accessTo } from '../../core/upstream/access.ts';
import { Connection } from '../../core/upstream/connection.ts';
import type { Credentials } from '../../core/upstream/credential.ts';
import type { Dialer, ServerAddress } from '../../core/upstream/dialer.ts';
import type { UpstreamErrorKind } from '../../core/upstream/error.ts';
import { readCard, readTags, readVersion, type Tags } from '../../core/upstream/ollama-api.ts';
import { transportError } from '../../core/upstream/open-socket.ts';
import { askModels, openAiRoot } from '../../core/upstream/openai-api.ts';
import { judgePin, type Pin } from '../../core/upstream/pin.ts';
import { eachAtOnce } from '../../core/util/turns.ts';
import {
  askGate,
  askStore,
  type DeliveryProbe,
  notingGate,
  type StoreFindings,
  type WantedDigests,
} from './delivery.ts';
import type { Replica } from './replicas.ts';

const REPLICAS_AT_ONCE = 16;

type Failure = 'Unreachable' | 'BackendError' | 'CredentialRefused' | 'CertificateUntrusted';

const FAILURES: Partial<Record<UpstreamErrorKind, Failure>> = {
  unreachable: 'Unreachable',
  'credential-refused': 'CredentialRefused',
  'certificate-untrusted': 'CertificateUntrusted',
};

export type ProbeResult = { name: string } & (
  | { state: 'NotProbed'; message?: string }
  | { state: 'Reachable' }
  | { state: Failure; message: string }
  | ({ state: 'Listed'; runtime: string; tags: Tags; gated: boolean; gateRelease?: string | undefined } & StoreFindings)
);

/** Trained lengths by digest. Undefined is an answer too: the model does not say. */
export type TrainedTokens = ReadonlyMap<string, number | undefined>;

export interface BackendProbe {
  /** Of the ready replicas. */
  results: ProbeResult[];
  /** The others, with the version of Ollama where a gate told it. */
  notReady?: { name: string; runtime: string | undefined }[];
  trainedTokens: TrainedTokens;
  /** Of all replicas, if a pin has `delivery`. */
  deliveries?: DeliveryProbe[];
}

export interface ProbePlan {
  /** The backend's `namespace/name`. */
  id: string;
  backend: Backend;
  replicas: Replica[];
  pins: Pin[];
  wanted?: WantedDigests;
  /** Its gates show a model's card only to a caller with a key, and the operator has none. */
  gatesRefuseCards?: boolean;
  /** From this backend's last round. Those of other backends are not used: they may be another tenant's. */
  known: TrainedTokens;
}

export interface ProbeContext {
  dial: Dialer;
  credentials?: Credentials | undefined;
  signal: AbortSignal;
}

type RoundContext = ProbeContext & { access: Access };

/** One round: each replica is asked once, for all the models of its backend. */
export async function probeBackend(plan: ProbePlan, shared: ProbeContext): Promise<BackendProbe> {
  const context = { ...shared, access: accessTo(plan.id, plan.backend, shared.credentials) };
  const { wanted } = plan;
  // First, so that no model is seen as delivered and yet as missing.
  const deliveries = wanted?.size
    ? await askEach(plan.replicas, (each) => probeGate(each, wanted, context))
    : undefined;
  const ready = { ...plan, replicas: plan.replicas.filter(({ notReady }) => !notReady) };
  const starting = plan.replicas.filter(({ notReady }) => notReady);
  const [results, notReady] = await Promise.all([
    askEach(ready.replicas, (each) => probeReplica(each, plan, context)),
    askEach(starting, async (each) => ({ name: each.name, runtime: await gatedRuntime(each, plan, context) })),
  ]);
  return { results, notReady, trainedTokens: await readTrainedTokens(ready, results, context), deliveries };
}

async function askEach<T>(replicas: Replica[], ask: (replica: Replica) => Promise<T>): Promise<T[]> {
  const answers: T[] = [];
  await eachAtOnce([...replicas.entries()], REPLICAS_AT_ONCE, async ([index, replica]) => {
    answers[index] = await ask(replica);
  });
  return answers;
}

async function probeGate({ name, url }: Replica, wanted: WantedDigests, context: RoundContext): Promise<DeliveryProbe> {
  if (url === undefined) return { name, state: 'NotProbed' };
  try {
    return { name, ...(await withConnection({ url }, context, (connection) => askGate(connection, wanted))) };
  } catch (error) {
    const { kind, message } = transportError(error);
    return kind === 'credential-missing' ? { name, state: 'NotProbed' } : { name, state: 'Unreachable', message };
  }
}

/** A gate is not Ready while its server is down, or if it is new and its server is outside `runtimeVersion`. */
async function gatedRuntime(
  { url }: Replica,
  { backend, wanted }: ProbePlan,
  context: RoundContext,
): Promise<string | undefined> {
  if (url === undefined || backend.protocol !== 'Ollama' || !(backend.runtimeVersion || wanted?.size)) return undefined;
  return withConnection({ url }, context, async (connection) => {
    const client = notingGate(connection);
    const runtime = await readVersion(client);
    return client.gated ? runtime : undefined;
  }).catch(() => undefined);
}

async function probeReplica(
  { name, url }: Replica,
  { backend, pins }: ProbePlan,
  context: RoundContext,
): Promise<ProbeResult> {
  if (url === undefined) return { name, state: 'NotProbed' };
  try {
    if (backend.protocol !== 'Ollama') {
      await withConnection(openAiRoot({ url }), context, (connection) => askModels(connection, backend.query));
      return { name, state: 'Reachable' };
    }
    return await withConnection({ url }, context, async (connection): Promise<ProbeResult> => {
      const client = notingGate(connection);
      const runtime = await readVersion(client);
      const pinned = new Set(pins.map(({ model }) => canonicalName(model)));
      const tags = new Map([...(await readTags(connection))].filter(([model]) => pinned.has(model)));
      const findings = client.gated ? await askStore(connection, pinned).catch(() => undefined) : undefined;
      return { name, state: 'Listed', runtime, tags, gated: client.gated, gateRelease: client.release, ...findings };
    });
  } catch (error) {
    const { kind, message } = transportError(error);
    // Pods have their own Secret, so they may well be served.
    if (kind === 'credential-missing')
      return { name, state: 'NotProbed', message: `in the operator's namespace, ${message}` };
    return { name, state: FAILURES[kind] ?? 'BackendError', message };
  }
}

/** Asks /api/show about each pinned digest that is new. A failure costs only a warning, until the next round. */
async function readTrainedTokens(
  plan: ProbePlan,
  results: ProbeResult[],
  context: RoundContext,
): Promise<TrainedTokens> {
  const accepted = new Set(plan.pins.flatMap(({ digests }) => digests ?? []));
  const trained = new Map([...plan.known].filter(([digest]) => accepted.has(digest)));

  for (const [index, probeResult] of results.entries()) {
    const url = plan.replicas[index]?.url;
    if (probeResult.state !== 'Listed' || url === undefined) continue;
    const unknown = new Map<string, Pin>();
    for (const pin of plan.pins) {
      const { listing, drift } = judgePin(pin, probeResult.runtime, probeResult.tags);
      if (drift) continue;
      if (plan.known.has(listing.digest)) trained.set(listing.digest, plan.known.get(listing.digest));
      if (listing.trained_tokens) trained.set(listing.digest, listing.trained_tokens);
      if (!trained.has(listing.digest)) unknown.set(listing.digest, pin);
    }
    if (unknown.size === 0 || (probeResult.gated && plan.gatesRefuseCards)) continue;
    const lengths = await withConnection({ url }, context, (connection) =>
      readLengths(connection, probeResult.runtime, unknown),
    ).catch(() => []);
    for (const [digest, tokens] of lengths) trained.set(digest, tokens);
  }
  return trained;
}

async function readLengths(
  connection: Connection,
  runtime: string,
  pins: Map<string, Pin>,
): Promise<[string, number | undefined][]> {
  const cards = [];
  for (const [digest, pin] of pins) {
    const card = await readCard(connection, pin.model).catch(() => undefined);
    if (card) cards.push({ digest, pin, tokens: card.trainedTokens });
  }
  // /api/show goes by name, so an answer counts only if the name still has that digest afterwards.
  const tags = await readTags(connection);
  return cards
    .filter(({ digest, pin }) => {
      const { listing, drift } = judgePin(pin, runtime, tags);
      return !drift && listing.digest === digest;
    })
    .map(({ digest, tokens }) => [digest, tokens]);
}

async function withConnection<T>(
  endpoint: ServerAddress,
  { dial, signal, access }: RoundContext,
  use: (connection: Connection) => Promise<T>,
): Promise<T> {
  signal.throwIfAborted();
  const connection = new Connection(dial, { ...endpoint, ...access });
  const close = () => connection.close();
  signal.addEventListener('abort', close);
  try {
    return await use(connection);
  } finally {
    signal.removeEventListener('abort', close);
    close();
  }
}
