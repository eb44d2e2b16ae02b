import type { PinReport } from '../../core/table/delivery.ts';
import type { Sample } from '../../core/util/metrics.ts';
import { counter, gauge, Tally } from '../../core/util/metrics.ts';
import type { DeliveryError } from '../../delivery/error.ts';
import { PEER_PREFIX } from '../../delivery/sources/peers.ts';

export class DeliveryMetrics {
  readonly #bytes = new Tally(['peer', 'registry']);
  readonly #failures = new Tally<string>();

  readonly received = (source: string, bytes: number): void => {
    this.#bytes.add(source.startsWith(PEER_PREFIX) ? 'peer' : 'registry', bytes);
  };

  readonly failed = ({ reason }: DeliveryError): void => {
    this.#failures.add(reason);
  };

  text(reports: readonly PinReport[], repairsByModel: readonly [string, number][]): string {
    const converged = reports.map(
      ({ model, resource, state }): Sample => [{ model, resource }, Number(state === 'Converged')],
    );
    const repairs = repairsByModel.map(([model, total]): Sample => [{ model }, total]);
    return [
      gauge('modelpin_gate_delivery_converged', 'Whether the server has the pinned digest, whole.', converged),
      counter('modelpin_gate_delivery_bytes_total', 'Bytes of blobs downloaded.', this.#bytes.samples('source')),
      counter('modelpin_gate_delivery_repairs_total', 'Tags put back, and corrupt blobs replaced.', repairs),
      counter('modelpin_gate_delivery_failures_total', 'Tries that failed.', this.#failures.samples('reason')),
    ].join('');
  }
}
