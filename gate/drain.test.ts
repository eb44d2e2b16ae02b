import { existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { DRAINED_FILE, STOPPING_FILE } from '../core/pod/drain.ts';
import { createLogger } from '../core/util/log.ts';
import { tempDir } from '../scripts/lab/cleanup.ts';
import { Drain } from './drain.ts';

test("once it has drained, it starts no answer on a connection from before, except for the pod's own", async () => {
  const { path: folder } = tempDir('drain');
  const drain = new Drain({ folder, delayMs: 0, timeoutMs: 60_000 }, createLogger('silent'));
  onTestFinished(() => drain.close());
  const admit = drain.middleware(() => {}, 'POST /api/chat');
  const ask = (socket) => () =>
    admit({ request: { method: 'POST', socket }, reply: { headers: {}, closed: async () => {} } });
  const [remote, own] = [ask({ remoteAddress: '10.244.0.9' }), ask({ remoteAddress: '127.0.0.1' })];
  remote();

  await expect
    .poll(
      () => {
        writeFileSync(join(folder, STOPPING_FILE), '');
        return existsSync(join(folder, DRAINED_FILE));
      },
      { timeout: 30_000 },
    )
    .toBe(true);
  expect(remote).toThrow('is stopping');
  expect(own).not.toThrow();
});
