import { expect, test } from 'vitest';
import { UpstreamError } from '../../core/upstream/error.ts';
import { Router } from '../../router/router.ts';
import { routeTable } from '../../test/support/routes.ts';
import { OTHER_DIGEST } from '../../test/support/sidecar.ts';
import { Attempts } from './attempts.ts';

const CHAT = { kind: 'chat', messages: [], sampling: {} };
function contextOn(table, backends = new Router({})) {
  backends.load(table);
  return { route: table.resolve('tiny'), state: { backends } };
}
const start = (backends, model) => new Attempts(contextOn(routeTable({ backends, model })), CHAT);
const left = (retry) => retry.endpoints().map(({ target }) => target.backend.name);
const fail = (retry, kind, details) =>
  retry.record(retry.endpoints()[0], new UpstreamError(kind, `it is ${kind}`, details));

test.each([
  ['error', {}, ['b', 'c']],
  ['unreachable', { dropped: true }, ['a', 'b', 'c']],
  ['overflow', {}, ['c']],
  ['rejected', {}, []],
])('after %s %j, %j are left', (kind, details, names) => {
  const backends = [{ name: 'a' }, { name: 'b' }, { name: 'c', digest: OTHER_DIGEST }];
  const retry = start({ a: {}, b: {}, c: {} }, { backends });
  fail(retry, kind, details);
  expect(left(retry)).toEqual(names);
});

test.each([
  ['unreachable', 3],
  ['drift', 1],
])('a ClusterIP that is %s gets %i attempts', (kind, count) => {
  const retry = start({ a: { address: { kind: 'balanced', url: 'http://a' } } });
  let attempts = 0;
  for (; attempts < 10 && left(retry).length > 0; attempts++) fail(retry, kind);
  expect(attempts).toBe(count);
});

test('a new table adds its backends, and does not bring back one that has failed', () => {
  const table = routeTable({ backends: { a: {}, b: {} } });
  const context = contextOn(table);
  const retry = new Attempts(context, CHAT);
  fail(retry, 'error');
  const next = routeTable({ backends: { a: { concurrency: 9 }, b: { suspend: true }, c: {} } }, table);
  context.route = contextOn(next, context.state.backends).route;
  retry.follow();
  expect(left(retry)).toEqual(['c']);
});

test("the error tells of every backend, and keeps a backend's own words out of what is logged", () => {
  const retry = start({ a: { suspend: true }, b: {}, c: { address: { kind: 'headless', url: 'http://c' } } });
  fail(retry, 'error', { quote: 'secret' });
  const { code, message, failures } = retry.explain(retry.exhausted());
  expect([code, message]).toEqual([
    'backend_unavailable',
    'tiny: no backend gave a whole answer; a: suspended; b: it is error: secret; c: DNS lists no ready address',
  ]);
  expect(JSON.stringify(failures)).not.toContain('secret');
});

test('only those ahead of the chosen one were passed over', () => {
  const context = contextOn(
    routeTable({ backends: { a: { priority: 1 }, b: { priority: 2 }, c: { priority: 3, suspend: true } } }),
  );
  const retry = new Attempts(context, CHAT);
  const chosen = retry.targets()[1];
  expect(retry.passedOver(chosen)).toEqual([{ backend: 'a', reason: 'full' }]);
  context.prefer = 'b';
  expect(retry.passedOver(chosen)).toEqual([]);
});
