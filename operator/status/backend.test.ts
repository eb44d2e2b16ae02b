import { expect, test } from 'vitest';
import { backendStatus } from '../../crds/src/status.ts';
import manifest from '../../package.json' with { type: 'json' };
import { backend, conditions, locator, probeResult } from '../../test/support/operator-fixtures.ts';
import { compileBackend } from '../compile/backend.ts';
import { summariseBackend } from './backend.ts';

const current = probeResult('pod-0', {}, '0.24.0');
const older = probeResult('pod-1', {}, '0.13.5');

function summarise(spec, results, deliveries = []) {
  const compiled = compileBackend(backend('ai/gpu', { url: 'http://gpu.lan', ...spec }), locator());
  return summariseBackend({ compiled, results, deliveries }, { generation: 1, previous: undefined, now: new Date() });
}

test.each([
  [{}, [current, older], 'True Reachable', 'False NotStalled'],
  [{}, [{ name: 'a', state: 'NotProbed' }], 'True NotProbed', 'False NotStalled'],
  [{}, [], 'False NoEndpoints', 'False NotStalled'],
  [{ suspend: true }, [current], 'False Suspended', 'True Suspended'],
  [{ runtimeVersion: '0.13.5' }, [current], 'False RuntimeMismatch', 'False NotStalled'],
  [{ url: undefined, service: { name: 'later' } }, [], 'False ServiceNotFound', 'False NotStalled'],
  [{ url: 'http://example.com' }, [], 'False HostNotAllowed', 'True HostNotAllowed'],
])('a backend with %j and %j is %s', (spec, results, Ready, Stalled) => {
  const status = summarise(spec, results);
  expect(conditions(status)).toMatchObject({ Ready, Stalled });
  expect(backendStatus.parse(status)).toEqual(status);
});

test('half-way through an upgrade, it shows both runtimes beside the pinned one', () => {
  const status = summarise({ runtimeVersion: '0.24.x' }, [current, older]);
  expect(conditions(status)).toMatchObject({ Ready: 'True Reachable', Degraded: 'True RuntimeMismatch' });
  expect(status).toMatchObject({
    usableReplicas: '1/2',
    runtime: '0.13.5, 0.24.0',
    pinnedRuntime: '0.24.x',
    summary: 'pod-1: Ollama is 0.13.5, pinned 0.24.x',
  });
});

test("it is Delivered when its models' tables are", () => {
  const delivered = (...deliveries) => conditions(summarise({}, [current], deliveries)).Delivered;
  const written = { namespaces: ['ai'], failures: [] };
  expect(delivered()).toBe('True NoConsumers');
  expect(delivered(written)).toBe('True Written');
  expect(delivered(written, { ...written, failures: [{ namespace: 'ai', message: 'quota' }] })).toBe(
    'False WriteFailed',
  );
});

test('a gate of another release is a warning, and degrades nothing', () => {
  const gated = (name, gateRelease) => ({ ...probeResult(name, {}, '0.24.0'), gated: true, gateRelease });
  const status = summarise({ gate: {} }, [gated('new', manifest.version), gated('old'), gated('newer', '9.0.0')]);
  expect(status.warnings).toEqual([
    { reason: 'GateOutdated', message: expect.stringMatching(/of old, newer .*restart/) },
  ]);
  expect(conditions(status)).toMatchObject({ Degraded: 'False AllUsable', Reconciling: 'False InForce' });
});

test('a gate of release 0.2 degrades a backend that has limits', () => {
  const gated = (name, gateRelease) => ({ ...probeResult(name, {}, '0.24.0'), gated: true, gateRelease });
  const status = summarise({ gate: { limits: [{ maxRunning: 1 }] } }, [gated('new', manifest.version), gated('old')]);
  expect(status.warnings[0]).toEqual({
    reason: 'GateTooOld',
    message: expect.stringContaining('the gate of old is too old for gate.limits, and serves nothing'),
  });
  expect(conditions(status).Degraded).toBe('True GateTooOld');
});
