import type { PinReport } from '../../core/table/delivery.ts';
import type { Logger } from '../../core/util/log.ts';
import type { DeliveredPin } from '../../delivery/pins.ts';
import type { Surroundings } from '../../delivery/reconciler.ts';

export const DELIVERY_TIMES = {
  /** How soon drift is found that no request has met. */
  checkMs: 5000,
  /** Versions that no pin claims go after this long, so that a pin deleted by mistake can come back. */
  sweepMs: 3_600_000,
  /** How long another gate on the volume has to claim a model that is about to be pruned. */
  noticeMs: 60_000,
};

/** Requests wait for this much of a download or a trial. After that they fail at once, so that a sidecar goes elsewhere. */
export const JOB_WAIT_MS = 10_000;

export type Preload = (pin: DeliveredPin) => Promise<void>;

/** What delivery is given, before any kind of server. */
export interface DeliveryOptions extends Pick<Surroundings, 'sources' | 'downloadTimes'> {
  preload: Preload;
  log: Logger;
  times?: Partial<typeof DELIVERY_TIMES> | undefined;
}

/** The end of a message about a model that is not there, from its delivery's report. */
export function explainDelivery(report: PinReport | undefined): string {
  const { state, error, bytesDone, bytesTotal } = report ?? {};
  if (state === 'Failed') return `, and its delivery has failed (${error?.reason})`;
  return bytesTotal ? `, and is being downloaded (${Math.floor((100 * (bytesDone ?? 0)) / bytesTotal)}%)` : '';
}
