import { counter, type Labels, type Sample, Tally } from '../../core/util/metrics.ts';
import type { RequestRecord } from '../../proxy/telemetry/record.ts';

/** Further pairs are counted together. */
const MAX_PAIRS = 500;
const OTHER_PAIRS = { caller: 'other', model: '(other)' };

interface PairUse {
  labels: Labels;
  requests: number;
  tokens: Tally<'prompt' | 'output'>;
  serverSeconds: number;
}

/** The metrics of each caller's use of each model. */
export class UseByModel {
  readonly #pairs = new Map<string, PairUse>();

  add(caller: string, model: string, { tokens, serverMs }: RequestRecord): void {
    const use = this.#of({ caller, model });
    use.requests += 1;
    use.tokens.add('prompt', tokens.prompt);
    use.tokens.add('output', tokens.output);
    use.serverSeconds += serverMs / 1000;
  }

  metrics(): string {
    const all = [...this.#pairs.values()];
    return [
      counter(
        'modelpin_gate_model_requests_total',
        'Requests that used tokens, by caller and model.',
        all.map(({ labels, requests }): Sample => [labels, requests]),
      ),
      counter(
        'modelpin_gate_model_tokens_total',
        'The tokens of those requests.',
        all.flatMap(({ labels, tokens }) => tokens.samples('kind', labels)),
      ),
      counter(
        'modelpin_gate_model_server_seconds_total',
        'Time that those requests spent holding a slot.',
        all.map(({ labels, serverSeconds }): Sample => [labels, serverSeconds]),
      ),
    ].join('');
  }

  #of(wanted: Labels): PairUse {
    const labels = this.#pairs.size < MAX_PAIRS || this.#pairs.has(keyOf(wanted)) ? wanted : OTHER_PAIRS;
    const use = this.#pairs.get(keyOf(labels)) ?? { labels, requests: 0, tokens: new Tally(), serverSeconds: 0 };
    this.#pairs.set(keyOf(labels), use);
    return use;
  }
}

function keyOf({ caller, model }: Labels): string {
  return `${caller} ${model}`;
}
