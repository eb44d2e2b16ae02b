import { hash } from 'node:crypto';
import { truncateSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { folderOf } from '../../test/support/manifests.ts';
import { Hasher } from './hasher.ts';

const LARGE = 2 ** 40;

test('a small file is hashed in the middle of a large one, which can be given up', async () => {
  const folder = folderOf({ large: '', first: 'a', small: 'weights'.repeat(100_000) });
  const [large, small] = [join(folder, 'large'), join(folder, 'small')];
  // It takes no room, and would take longer than the test may.
  truncateSync(large, LARGE);
  const hasher = new Hasher();
  onTestFinished(() => hasher.stop());
  const endless = hasher.hash(large, LARGE);
  await hasher.hash(join(folder, 'first'), 1).hash;
  expect(await hasher.hash(small, 700_000).hash).toBe(hash('sha256', 'weights'.repeat(100_000)));
  await expect(hasher.hash(join(folder, 'absent'), 1).hash).rejects.toMatchObject({ code: 'ENOENT' });
  endless.cancel();
  expect(await endless.hash).toBeUndefined();
});
