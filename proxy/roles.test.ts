import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';

test('the shared parts name no role, in code or in words', () => {
  const files = readdirSync(import.meta.dirname, { recursive: true }).filter((name) => /(?<!\.test)\.ts$/.test(name));
  const naming = files.filter((name) =>
    /[sS]idecar|SIDECAR|Gate(?!way)|GATE|\bgate(?!way)/.test(readFileSync(join(import.meta.dirname, name), 'utf8')),
  );
  expect([files.length > 50, naming]).toEqual([true, []]);
});
