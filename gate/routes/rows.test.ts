import { expect, test } from 'vitest';
import { visibleRows } from './rows.ts';

test('a model with corrupt weights has no row under any name, nor has another row of its tag', () => {
  const row = (name, digest) => ({ name, digest });
  const tags = Map.groupBy(
    [row('tiny:latest', 'bad'), row('tiny:latest', 'good'), row('copy:latest', 'bad'), row('other:latest', 'good')],
    ({ name }) => name,
  );
  const route = { targets: [{ spec: { model: 'tiny' } }] };
  const rows = visibleRows(tags, {
    pinned: ['tiny', 'chat'].map((name) => ({ name, route })),
    passes: (name) => name !== 'tiny:latest',
    isRefused: (_, listings) => listings.some(({ digest }) => digest === 'bad'),
  });
  expect(rows.map(({ name }) => name)).toEqual(['other:latest']);
});
