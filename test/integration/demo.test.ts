import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { run, startProcess } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { scratch } from '../support/serve.ts';

test('the tour runs to its end, and the commands that it prints work', { timeout: 180_000 }, async () => {
  const demo = startProcess(process.execPath, [
    join(import.meta.dirname, '../../scripts/demo/main.ts'),
    '--generated',
    '--stay',
  ]);
  onTestFinished(demo.stop);
  await waitFor('the end of the tour', () => /\/health\n|The demo failed/.test(demo.output()), 150_000);
  const [tour, commands] = demo.output().split('In another terminal:');
  expect(tour).toMatch(
    /413 context_exceeded.*passed over primary: smollm2:135m is \w+, pinned.*503 backend_unavailable/s,
  );
  expect(tour).toMatch(/weights hashed.*403 .*overwritten.*503 pin_mismatch.*is\s+corrupt/s);
  expect(tour).toMatch(/loses everything.*200 .*weights hashed.*Converged, from http/s);
  expect(tour).toMatch(
    /modelpin.role.*200 .*llama, llama-server.*weights hashed.*503 pin_mismatch.*hashes\s+to.*served again/s,
  );

  const { code, stdout, stderr } = await run('bash', ['-e', '-c', commands], {
    env: { HOME: scratch().path, no_proxy: '*' },
  });
  expect({ code, stderr }).toMatchObject({ code: 0 });
  expect(stdout).toMatch(/"inference_provenance".*DigestMismatch.*"status":"ok"/s);
});
