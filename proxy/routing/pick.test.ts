import { expect, test } from 'vitest';
import { pick } from './pick.ts';

const candidate = (name, fields = {}) => ({
  name,
  priority: 1,
  weight: 1,
  up: true,
  inFlight: 0,
  slots: 8,
  cold: false,
  turn: { credit: 0 },
  ...fields,
});
const full = { inFlight: 8 };
const later = { priority: 2 };
const down = { up: false };

test.each([
  ['the lowest priority', [later, {}], 'WhenDown', 'b'],
  ['a later one when the first is down', [down, later], 'WhenDown', 'b'],
  ['the first again when all are down', [down, { ...later, ...down }], 'WhenDown', 'a'],
  ['an equal when one is full', [full, {}], 'WhenDown', 'b'],
  ['nothing when the first is full', [full, later], 'WhenDown', undefined],
  ['a later one when the first is full', [full, later], 'WhenBusy', 'b'],
  ['nothing when the only one up is full', [down, { ...later, ...full }], 'WhenBusy', undefined],
  ['one that has the model loaded', [{ cold: true }, {}], 'WhenDown', 'b'],
  ['a cold one over one that has piled up requests', [{ cold: true }, { inFlight: 4 }], 'WhenDown', 'a'],
  ['a cold one over a later priority', [{ cold: true }, later], 'WhenDown', 'a'],
  ['the one that has not piled up requests', [{ inFlight: 4, turn: { credit: 100 } }, {}], 'WhenDown', 'b'],
])('it picks %s', (_, [a, b], spillover, expected) => {
  expect(pick([candidate('a', a), candidate('b', b)], spillover)?.name).toBe(expected);
});

test.each([1, 2, 4, 8])('weights of 3 to 1 hold with %i requests at a time', (width) => {
  const candidates = [candidate('a', { weight: 3 }), candidate('b')];
  const picks = [];
  for (let sent = 0; sent < 400; sent++) {
    if (sent >= width) picks[sent - width].inFlight -= 1;
    picks.push(pick(candidates, 'WhenDown'));
    picks[sent].inFlight += 1;
  }
  expect(picks.filter(({ name }) => name === 'a').length / 400).toBeCloseTo(0.75, 1);
});
