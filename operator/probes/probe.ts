import { canonicalName } from '../../core/table/model-name.ts';
import { type Backend, reportsDigests } from '../../core/table/table.ts';
import { type Access, accessTo } from '../../core/upstream/access.ts';
import { Connection } from '../../core/upstream/connection.ts';
import type { Credentials } from '../../core/upstream/credential.ts';
import type { Dialer, ServerAddress } from '../../core/upstream/dialer.ts';
import { isUpstreamError, UpstreamError, type UpstreamErrorKind } from '../../core/upstream/error.ts';
import { readCard, readTags, readVersion, type Tags } from '../../core/upstream/ollama-api.ts';
import { transportError } from '../../core/upstream/open-socket.ts';
import { askModels, openAiRoot } from '../../core/upstream/openai-api.ts';
import { judgePin, type Pin } from '../../core/upstream/pin.ts';
import { eachAtOnce } from '../../core/util/turns.ts';
import {
  askGate,
  type DeliveryProbe,
  findingsOf,
  type GateAnswer,
  type GateReply,
  hasGate,
  progressOf,
  type StoreFindings,
  stuckOf,
  type WantedDigests,
} from './delivery.ts';
import { readGpuPercents } from './placement.ts';
import type { Replica } from './replicas.ts';
import type { ProbeTokens } from './tokens.ts';

const REPLICAS_AT_ONCE = 16;

type Failure = 'Unreachable' | 'BackendError' | 'CredentialRefused' | 'CertificateUntrusted';

const FAILURES: Partial<Record<UpstreamErrorKind, Failure>> = {
  unreachable: 'Unreachable',
  'credential-refused': 'CredentialRefused',
  'certificate-untrusted': 'CertificateUntrusted',
};

interface Placed {
  /** By digest, for the pinned models that are loaded. */
  gpuPercents?: ReadonlyMap<string, number> | undefined;
}

export type ProbeResult = { name: string } & (
  | { state: 'NotProbed'; message?: string }
  | { state: 'Reachable' }
  /** A llama-server that answers by itself. It tells no digest, so it is not used. */
  | { state: 'NotGated' }
  | { state: Failure; message: string }
  | ({
      state: 'Listed';
      runtime: string;
      tags: Tags;
      gated: boolean;
      gateRelease?: string | undefined;
    } & StoreFindings &
      Placed)
);

/** Trained lengths by digest. Undefined is an answer too: the model does not say. */
type TrainedTokens = Map<string, number | undefined>;

export interface BackendProbe {
  /** Of the ready replicas. */
  results: ProbeResult[];
  /** The others, with the server's version where a gate told it. */
  notReady?: { name: string; runtime: string | undefined }[];
  /** The replicas, ready or not, whose gate has failed to replace a runner. */
  stuck?: { name: string; message: string }[] | undefined;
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
  /** From this backend's last round. Those of other backends are not used: they may be another tenant's. */
  known: TrainedTokens;
}

export interface ProbeContext {
  dial: Dialer;
  credentials?: Credentials | undefined;
  tokens?: ProbeTokens | undefined;
  signal: AbortSignal;
}

type RoundContext = ProbeContext & { access: Access };

/** One replica's answers, up to its first failure. */
interface Visit extends Placed {
  replica: Replica;
  runtime?: string;
  lacksGate?: boolean;
  gate?: GateReply | undefined;
  tags?: Tags;
  findings?: StoreFindings;
  error?: UpstreamError;
}

/** One round: each replica is asked once, for all the models of its backend. */
export async function probeBackend(plan: ProbePlan, shared: ProbeContext): Promise<BackendProbe> {
  const { id, backend, wanted } = plan;
  const tokens = backend.gate && !backend.auth ? shared.tokens : undefined;
  const access = { ...accessTo(id, backend, shared.credentials), gateToken: () => tokens?.current(id) };
  const context = { ...shared, tokens, access };
  let visits = await visitAll(plan, context);
  // A token is first requested when a gate wants one. The spec would not tell: a gate's table may be behind it.
  const refused = visits.some(({ gate, error }) => [gate?.report, error].some(isRefusal));
  if (refused && (await tokens?.renew(id))) visits = await visitAll(plan, context);

  const explain = (error: UpstreamError) => explained(error, plan, tokens);
  const results = visits.filter(({ replica }) => !replica.notReady).map((each) => resultOf(each, explain));
  const notReady = visits
    .filter(({ replica }) => replica.notReady)
    .map(({ replica, gate, runtime }) => ({ name: replica.name, runtime: gate && runtime }));
  const deliveries = wanted?.size
    ? visits.map((each) => ({ name: each.replica.name, ...deliveryOf(each, wanted, explain) }))
    : undefined;
  const stuck = visits.flatMap(({ replica: { name }, gate }) => {
    const message = stuckOf(gate);
    return message ? { name, message } : [];
  });
  const trainedTokens = await readTrainedTokens(plan, visits, context);
  return { results, notReady, stuck: stuck.length > 0 ? stuck : undefined, trainedTokens, deliveries };
}

async function visitAll(plan: ProbePlan, context: RoundContext): Promise<Visit[]> {
  const visits = plan.replicas.map((replica): Visit => ({ replica }));
  await eachAtOnce(visits, REPLICAS_AT_ONCE, (each) => visit(each, plan, context));
  return visits;
}

/** Asks one replica, and notes its answers in `seen`. */
async function visit(seen: Visit, { backend, pins, wanted }: ProbePlan, context: RoundContext): Promise<void> {
  const { url, notReady } = seen.replica;
  const lists = reportsDigests(backend.protocol);
  // A gate is not Ready while it delivers or a runner is stuck, or if it is new and its server is outside `runtimeVersion`.
  if (url === undefined || (notReady && !(lists && (backend.gate || backend.runtimeVersion || wanted?.size)))) return;

  async function askForList(connection: Connection): Promise<void> {
    if (backend.protocol === 'LlamaServer') seen.lacksGate = !(await hasGate(connection));
    if (seen.lacksGate) return;
    // First, since only a known gate is shown the token and asked for the server's names.
    seen.runtime = await readVersion(connection);
    // Before the list, so that no model is seen as delivered and yet as missing.
    if (connection.isGate) seen.gate = await askGate(connection);
    if (notReady) return;
    if (seen.gate?.hasTable === false) throw new UpstreamError('error', 'its gate has no table yet');
    if (isRefusal(seen.gate?.report)) throw seen.gate.report;
    const pinned = new Set(pins.map(({ model }) => canonicalName(model)));
    seen.tags = new Map([...(await readTags(connection))].filter(([model]) => pinned.has(model)));
    // The gate may have found a fault since its report, and left that model out.
    const again = seen.gate && seen.tags.size < pinned.size;
    const { report } = (again ? await askGate(connection).catch(() => seen.gate) : seen.gate) ?? {};
    seen.findings = findingsOf(report, pinned);
    // Last, as it may close the connection.
    if (backend.protocol === 'Ollama') seen.gpuPercents = await readGpuPercents(connection, seen.tags);
  }

  /** A gate reports also while its server is down. Its 401 has shown it to be a gate, so the token goes next. */
  async function askGateAlone(connection: Connection): Promise<void> {
    seen.gate = await askGate(connection);
    if (isRefusal(seen.gate?.report)) seen.gate = await askGate(connection);
  }

  try {
    if (lists) await withConnection({ url }, context, askForList);
    else await withConnection(openAiRoot({ url }), context, (connection) => askModels(connection, backend.query));
  } catch (error) {
    seen.error = transportError(error);
    if (lists && !seen.runtime && wanted?.size) await withConnection({ url }, context, askGateAlone).catch(() => {});
  }
}

function isRefusal(error: unknown): error is UpstreamError {
  return isUpstreamError(error, 'credential-refused');
}

type Explain = (error: UpstreamError) => UpstreamError;

function resultOf(seen: Visit, explain: Explain): ProbeResult {
  const { replica, runtime, lacksGate, gate, tags, findings, gpuPercents, error } = seen;
  const { name, url } = replica;
  if (url === undefined) return { name, state: 'NotProbed' };
  if (lacksGate) return { name, state: 'NotGated' };
  if (error) {
    const { kind, message } = explain(error);
    // Pods have their own Secret and token, so they may well be served.
    return { name, state: kind === 'credential-missing' ? 'NotProbed' : (FAILURES[kind] ?? 'BackendError'), message };
  }
  if (!runtime || !tags) return { name, state: 'Reachable' };
  const gated = gate !== undefined;
  return { name, state: 'Listed', runtime, tags, gated, gateRelease: gate?.release, gpuPercents, ...findings };
}

function deliveryOf({ replica, gate, error }: Visit, wanted: WantedDigests, explain: Explain): GateAnswer {
  const report = gate?.report ?? error;
  if (!report) return { state: replica.url === undefined ? 'NotProbed' : 'NotGated' };
  if (!(report instanceof Error)) return progressOf(report, wanted);
  const { kind, message } = explain(report);
  return kind === 'credential-missing' ? { state: 'NotProbed' } : { state: 'Unreachable', message };
}

/** Says which credential is lacking. `tokens` is undefined for a backend that is shown none. */
function explained(error: UpstreamError, { id, backend }: ProbePlan, tokens: ProbeTokens | undefined): UpstreamError {
  const { kind, message } = error;
  if (kind === 'credential-missing') return new UpstreamError(kind, `in the operator's namespace, ${message}`);
  if (kind !== 'credential-refused' || backend.auth) return error;
  if (!tokens)
    return new UpstreamError(kind, 'its gate wants a credential: give the backend auth, or service and gate');
  const failure = tokens.failure(id);
  if (failure) return new UpstreamError('credential-missing', `its gate wants a token, and ${failure}`);
  const advice = "it needs this backend's table, with the cluster's signing keys";
  return new UpstreamError(kind, `its gate does not accept the operator's token: ${advice}`);
}

/** Asks /api/show about each pinned digest that is new. A failure costs only a warning, until the next round. */
async function readTrainedTokens(plan: ProbePlan, visits: Visit[], context: RoundContext): Promise<TrainedTokens> {
  const accepted = new Set(plan.pins.flatMap(({ digests }) => digests ?? []));
  const trained = new Map([...plan.known].filter(([digest]) => accepted.has(digest)));
  const listed = new Map<string, number>();

  for (const { replica, runtime, gate, tags, error } of visits) {
    if (error || !replica.url || !runtime || !tags) continue;
    const unknown = new Map<string, Pin>();
    for (const pin of plan.pins) {
      const { listing, drift } = judgePin(pin, runtime, tags);
      if (drift) continue;
      const { digest, trained_tokens: tokens } = listing;
      // Before llama-server it is also bounded by that replica's own window, so replicas may differ.
      if (tokens) listed.set(digest, Math.min(tokens, listed.get(digest) ?? tokens));
      if (listed.has(digest)) trained.set(digest, listed.get(digest));
      else if (plan.known.has(digest)) trained.set(digest, plan.known.get(digest));
      if (!trained.has(digest)) unknown.set(digest, pin);
    }
    // A gate reads the cards itself and lists the lengths. Asking it would count as a caller's use.
    if (unknown.size === 0 || gate) continue;
    const read = (connection: Connection) => readLengths(connection, runtime, unknown, trained);
    await withConnection({ url: replica.url }, context, read).catch(() => {});
  }
  return trained;
}

/** Adds to `trained` the length of each of these pins, which are keyed by digest. */
async function readLengths(connection: Connection, runtime: string, pins: Map<string, Pin>, trained: TrainedTokens) {
  const cards = [];
  for (const [digest, pin] of pins) {
    const card = await readCard(connection, pin.model).catch(() => undefined);
    if (card) cards.push({ digest, pin, tokens: card.trainedTokens });
  }
  // /api/show goes by name, so an answer counts only if the name still has that digest afterwards.
  const tags = await readTags(connection);
  for (const { digest, pin, tokens } of cards) {
    const { listing, drift } = judgePin(pin, runtime, tags);
    if (!drift && listing.digest === digest) trained.set(digest, tokens);
  }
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
