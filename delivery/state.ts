import { type KeptModel, type PinReport, removalCommand } from '../core/table/delivery.ts';
import { formatBytes } from '../core/util/bytes.ts';
import type { ModelDownload } from './download/model-download.ts';
import { DeliveryError } from './error.ts';
import { History } from './history.ts';
import type { Version } from './ollama/installed.ts';
import type { DeliveredPin } from './pins.ts';
import { type Failure, isForGood, Repairs } from './retries.ts';
import { conflict, type Wanted } from './wanted.ts';

/** How the work on one version is going. */
export interface Track {
  failure?: Failure | undefined;
}

/** A step that runs beside the passes, so that the version which serves meanwhile is still repaired. */
export interface Running {
  startedAt: number;
  isRetry: boolean;
  /** Never rejects. */
  ended: Promise<void>;
}

/** The findings and progress for one name. Only its Reconciler writes here. */
export class DeliveryState implements Track {
  /** By the last plan. Undefined until Ollama has answered. */
  wanted: Wanted | undefined;
  /** The last plan had nothing left to do. */
  converged = false;
  /** Requests can be answered: an accepted version was there, if not yet the wanted one. */
  holds = false;
  /** The tag is left to another gate, and requests are answered from a second name. */
  yielding = false;
  /** A step has changed the server. */
  changed = false;
  download: (Running & { progress: ModelDownload }) | undefined;
  /** An install or a trial. */
  finishing: Running | undefined;
  source: string | undefined;
  failure: Failure | undefined;
  /** While an earlier version is being delivered in place of the wanted one. */
  fallback: Track | undefined;
  /** Ollama's refusal to give the model a second name. It serves without one. */
  readOnly: DeliveryError | undefined;
  versions: readonly Version[] = [];
  /** The models that had the name, that delivery did not put there, and that the pins do not accept. */
  kept: KeptModel[] = [];
  /** When a step that was put off is due. */
  retryAt: number | undefined;
  readonly repairs = new Repairs();
  readonly history = new History();

  /** The job that usually ends first. */
  get running(): Running | undefined {
    return this.finishing ?? this.download;
  }

  get ollamaIsDown(): boolean {
    return this.failure?.step === 'observe' && this.failure.error.reason === 'OllamaError';
  }

  get failedForGood(): boolean {
    const { outage } = this.download?.progress ?? {};
    if (outage) return isForGood({ ...outage, count: 1 });
    const tracks = this.fallback ? [this, this.fallback] : [this];
    return !this.ollamaIsDown && tracks.every(({ failure }) => failure && isForGood(failure));
  }

  /**
   * The versions that may answer under their second names, in the pin's order. `asked` are the digests that a sidecar
   * accepts. The wanted version needs a passed trial, and an earlier one must not have failed its own.
   */
  servable(pinned: readonly string[] | null, asked: readonly string[] | null | undefined): Version[] {
    const { trials } = this.history;
    const allowed = asked ?? (this.yielding ? pinned : undefined);
    return (pinned ?? [])
      .filter((digest) => allowed?.includes(digest) && (trials.get(digest) ?? digest !== pinned?.[0]))
      .flatMap((digest) => this.versions.find((version) => version.digest === digest) ?? []);
  }

  /** `patient` is for a gate, which starts before its Ollama. */
  reports(pins: readonly DeliveredPin[], patient: boolean): PinReport[] {
    const { wanted, source, converged } = this;
    const { bytesDone, bytesTotal, flowing, outage } = this.download?.progress ?? {};
    const problem = outage?.error ?? this.failure?.error ?? this.repairs.warning(performance.now());
    const error = problem ?? this.#warning();
    const starting = patient && this.ollamaIsDown && !wanted;
    const failed = problem && !(flowing && !this.fallback) && !starting;
    const state = converged ? 'Converged' : failed ? 'Failed' : 'Delivering';
    const kept = this.kept.length > 0 ? this.kept : undefined;
    // There is none while the last plan is of an earlier table's pins.
    const leader = wanted?.pins.find((pin) => pins.includes(pin));
    return pins.map(({ resource, model, digest }) =>
      leader && leader.digest !== digest
        ? { resource, model, digest, state: 'Failed', error: plain(conflict(model, leader)) }
        : { resource, model, digest, state, source, bytesDone, bytesTotal, error: error && plain(error), kept },
    );
  }

  #warning(): DeliveryError | undefined {
    if (this.yielding) {
      return new DeliveryError(
        'StoreShared',
        "another gate, or a pull, has put another of this pin's versions under the name, so the pinned one is served " +
          'from its second name for now: if replicas share a volume, give each its own',
      );
    }
    const [first] = this.kept;
    if (!this.converged || !first) return this.converged ? this.readOnly : undefined;
    const more = this.kept.length > 1 ? `, and ${this.kept.length - 1} more` : '';
    return new DeliveryError(
      'ModelReplaced',
      `a model that had this name is kept (${formatBytes(first.bytes ?? 0)}${more}): '${removalCommand(first)}' removes it`,
    );
  }
}

function plain({ reason, message }: DeliveryError): PinReport['error'] {
  return { reason, message };
}
