import {
  DELIVERY_PATH,
  type DeliveryReport,
  deliveryReport,
  removalCommand,
  type UnpinnedModel,
} from '../../core/table/delivery.ts';
import { GATE_RELEASE_HEADER, NO_TABLE_HEADER } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Connection } from '../../core/upstream/connection.ts';
import { statusError, UpstreamError } from '../../core/upstream/error.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { parseObject } from '../../core/util/json.ts';
import { clip } from '../../core/util/text.ts';
import type { KeptStatus, ReplicaDelivery } from '../../crds/src/status.ts';
import { compare } from '../compile/claims.ts';
import type { Problem } from '../compile/resources.ts';

const VERSION_PATH = '/api/version';
const MAX_REPORT_BYTES = 4 * 2 ** 20;
const MAX_ERROR = 512;
const MAX_KEPT = 8;
const MAX_UNPINNED = 16;
/** A name goes into a command that someone will paste. */
const PLAIN_NAME = /^\w[\w./:-]{0,400}$/;
/** Each step is a write of the status. */
const PERCENT_STEP = 5;

/** The digests that gates are to converge on, by `deliveryKey`. */
export type WantedDigests = ReadonlyMap<string, string>;

export type Progress = Omit<ReplicaDelivery, 'name'>;

export type GateAnswer =
  /** By `deliveryKey`. A pin is missing until the gate has the table with its present digest. */
  | { state: 'Reported'; pins: ReadonlyMap<string, Progress>; bytesDone?: ReadonlyMap<string, number> }
  | { state: 'NotGated' | 'NotProbed' }
  | { state: 'Unreachable'; message: string };

export type DeliveryProbe = { name: string } & GateAnswer;

export function deliveryKey(resource: string, model: string): string {
  return `${resource} ${canonicalName(model)}`;
}

export interface GateReply {
  release: string | undefined;
  hasTable: boolean;
  /** An error here does not keep the gate from listing its models. */
  report: DeliveryReport | UpstreamError;
}

/** By its header: llama-server has no such route, but llama-swap has one of its own. */
export async function hasGate(connection: Connection): Promise<boolean> {
  const { status } = await readReply(connection, { method: 'GET', path: VERSION_PATH });
  // That may be a proxy's answer for a gate that is down.
  if (!connection.isGate && status >= 500) throw statusError(status, VERSION_PATH);
  return connection.isGate;
}

/** Undefined if the server is no gate. */
export async function askGate(connection: Connection): Promise<GateReply | undefined> {
  const request = { method: 'GET', path: DELIVERY_PATH } as const;
  const { status, body, headers } = await readReply(connection, request, { maxBytes: MAX_REPORT_BYTES });
  if (!connection.isGate && status >= 500) throw statusError(status, DELIVERY_PATH);
  if (!connection.isGate) return undefined;
  const report = status === 200 ? deliveryReport.safeParse(parseObject(body.toString())).data : undefined;
  const problem = status === 200 ? 'did not answer with a report' : `answered ${status} instead of a report`;
  return {
    release: headers[GATE_RELEASE_HEADER]?.toString().slice(0, 64),
    hasTable: headers[NO_TABLE_HEADER] === undefined,
    report: report ?? new UpstreamError(status === 401 ? 'credential-refused' : 'error', `${DELIVERY_PATH} ${problem}`),
  };
}

/** The server is a tenant's, so only what concerns these pins is kept, and that in bounds. */
export function progressOf(report: DeliveryReport, wanted: WantedDigests): GateAnswer {
  const pins = new Map<string, Progress>();
  // Apart from the rest, which goes into status.
  const done = new Map<string, number>();
  for (const { resource, model, digest, state, source, bytesDone = 0, bytesTotal, error, kept } of report.pins) {
    const key = deliveryKey(resource, model);
    if (wanted.get(key) !== digest) continue;
    if (state === 'Delivering') done.set(key, bytesDone);
    pins.set(key, {
      state,
      source: source && plain(source),
      ...(state === 'Delivering' && bytesTotal ? { bytesTotal, percent: percentOf(bytesDone, bytesTotal) } : {}),
      error: error && { reason: error.reason, message: plain(error.message, MAX_ERROR) },
      kept: kept && keptStatus(kept),
    });
  }
  return { state: 'Reported', pins, bytesDone: done };
}

export interface StoreFindings {
  /** Why the gate leaves a pinned model out of its list, by canonical name. */
  refused?: ReadonlyMap<string, Problem>;
  unpinned?: KeptStatus[];
}

/** What a gate has found in its server's store. `pinned` are canonical names. */
export function findingsOf(report: GateReply['report'] | undefined, pinned: ReadonlySet<string>): StoreFindings {
  if (!report || report instanceof Error) return {};
  const { refused = [], unpinned = [] } = report;
  const problems = refused
    .filter(({ model }) => pinned.has(canonicalName(model)))
    .map(
      ({ model, reason, message }) => [canonicalName(model), { reason, message: plain(message, MAX_ERROR) }] as const,
    );
  // The gate may not have the table with a new pin yet.
  const strays = unpinned.filter(({ name }) => !pinned.has(canonicalName(name)));
  return { refused: new Map(problems), unpinned: keptStatus(strays, MAX_UNPINNED) };
}

/** The first runner that a gate has failed to replace. */
export function stuckOf(gate: GateReply | undefined): string | undefined {
  const [first] = gate && !(gate.report instanceof Error) ? (gate.report.stuck ?? []) : [];
  return first && plain(first, MAX_ERROR / 2);
}

function keptStatus(models: readonly UnpinnedModel[], max = MAX_KEPT): KeptStatus[] {
  return models
    .filter(({ name, secondName = name }) => PLAIN_NAME.test(name) && PLAIN_NAME.test(secondName))
    .sort((a, b) => (b.bytes ?? 0) - (a.bytes ?? 0) || compare(a.name, b.name))
    .slice(0, max)
    .map((model) => ({
      name: model.name,
      digest: plain(model.digest, 64),
      bytes: model.bytes,
      remove: removalCommand(model),
    }));
}

/** Every state that these pins are in, on any replica. */
export function deliveryStates(probes: readonly DeliveryProbe[], wanted: WantedDigests): Set<string> {
  const stateOf = (probe: DeliveryProbe, key: string) =>
    probe.state === 'Reported' ? (probe.pins.get(key)?.state ?? 'Waiting') : probe.state;
  return new Set(probes.flatMap((probe) => [...wanted.keys()].map((key) => stateOf(probe, key))));
}

function percentOf(done: number, total: number): number {
  return Math.floor((Math.min(done / total, 1) * 100) / PERCENT_STEP) * PERCENT_STEP;
}

/** kubectl prints a status as it is, so nothing in it may steer a terminal. */
function plain(text: string, length?: number): string {
  return clip(text.toWellFormed().replace(/[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]+/gu, ' '), length);
}
