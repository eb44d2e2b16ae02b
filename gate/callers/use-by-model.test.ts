import { expect, test } from 'vitest';
import { UseByModel } from './use-by-model.ts';

test('the series are bounded, and their sum stays right', () => {
  const use = new UseByModel();
  const record = { tokens: { prompt: 5, output: 2 }, serverMs: 1 };
  for (let pair = 0; pair < 2000; pair++) use.add(`key/${pair % 100}`, `model-${Math.floor(pair / 100)}`, record);
  use.add('key/0', 'model-0', record);
  const requests = use.metrics().match(/^modelpin_gate_model_requests_total.*/gm);
  expect(requests).toHaveLength(501);
  expect([requests[0], requests.at(-1)]).toEqual([
    'modelpin_gate_model_requests_total{caller="key/0",model="model-0"} 2',
    'modelpin_gate_model_requests_total{caller="other",model="(other)"} 1500',
  ]);
});
