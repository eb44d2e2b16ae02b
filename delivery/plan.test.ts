import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { parseManifest } from '../core/registry/manifest.ts';
import { canonicalName } from '../core/table/model-name.ts';
import { forAll } from '../test/support/property.ts';
import { installedOf } from './ollama/installed.ts';
import { ownerId, ownerOf, versionName } from './ollama/names.ts';
import { nextStep } from './plan.ts';
import { chooseWanted } from './wanted.ts';

const blob = (digit) => ({ mediaType: 'x', digest: `sha256:${String(digit).repeat(64)}`, size: 1 });
const [A, B, C, D] = [1, 2, 3, 4].map((digit) =>
  parseManifest(JSON.stringify({ config: blob(0), layers: [blob(digit)] })),
);
const NOW = Date.parse('2026-01-01T12:00:00Z');
const SCRATCH = `127.0.0.1:4000/modelpin/${ownerId('tiny')}:x`;

function pin([wanted, ...also], { keep = 1, manifests = [wanted.text], ...rest } = {}) {
  const accepted = [wanted, ...also].map(({ digest }) => digest);
  return {
    resource: 'ai/a',
    model: 'tiny',
    named: false,
    digest: wanted.digest,
    accepted,
    delivery: { manifests, keep },
    ...rest,
  };
}

const row = (name, { digest }, minutesAgo = 60) => ({
  name,
  digest,
  modified_at: new Date(NOW - minutesAgo * 60_000).toISOString(),
});
const tag = (version, minutesAgo) => row('tiny:latest', version, minutesAgo);
const second = (origin) => (version, minutesAgo) =>
  row(versionName('tiny', version.digest, origin), version, minutesAgo);
const [kept, found, replaced] = ['delivered', 'found', 'replaced'].map(second);
const passed = (...versions) => new Map(versions.map(({ digest }) => [digest, true]));

function plan(pins, rows, { missing = [], corrupt = [], tried = passed(A, B, C, D), placed, ...around } = {}) {
  const installed = installedOf(
    'tiny',
    Map.groupBy(rows, ({ name }) => canonicalName(name)),
  );
  const history = { trials: tried, servedAt: new Map(), movedAt: 0, placed };
  const circumstances = { now: NOW, serving: true, trials: 'all', history, isOthers: () => false, ...around };
  return nextStep(chooseWanted([pins].flat(), installed), installed, { missing, corrupt }, circumstances);
}

const lacking = { missing: B.blobs };
const refusal = (reason) => ({ kind: 'refuse', error: { reason } });
const move = ({ digest }) => ({ kind: 'move', version: { digest } });
const saving = ({ name }) => ({ kind: 'save', as: name });
const removal = (version) => ({ kind: 'remove', name: kept(version).name });

test.each([
  ['an empty server fetches', pin([B]), [], lacking, { kind: 'fetch' }],
  ['the serving version is saved before a fetch', pin([B, A]), [tag(A)], lacking, { kind: 'save', digest: A.digest }],
  ['an accepted version is put back before a fetch', pin([B, A]), [tag(C), replaced(C), kept(A)], lacking, move(A)],
  ['a version that is not accepted is not put back', pin([B]), [kept(A)], lacking, { kind: 'fetch' }],
  ['a corrupt blob is fetched before the tag moves', pin([B]), [kept(B)], { corrupt: B.blobs }, { kind: 'fetch' }],
  ['whole blobs are installed', pin([B]), [], {}, { kind: 'install', origin: 'delivered' }],
  ["but not as delivery's, if the user has that model", pin([B]), [row('mine', B)], {}, { origin: 'found' }],
  ['a rollback moves the tag', pin([A]), [tag(B), kept(A), kept(B)], {}, move(A)],
  ['a stray model is saved first', pin([A]), [tag(C), kept(A)], {}, saving(replaced(C))],
  ['also if it has another name', pin([A]), [tag(C), kept(A), row('mine', C)], {}, saving(replaced(C))],
  ['and before an install', pin([A, C]), [tag(C)], {}, saving(found(C))],
  ['a model that was replaced can be rolled to', pin([C]), [tag(A), kept(A), replaced(C)], {}, move(C)],
  ['a new version has a trial first', pin([B, A]), [tag(A), kept(A), kept(B)], { tried: passed(A) }, { kind: 'trial' }],
  ['while a lost tag goes to one that has passed', pin([B, A]), [kept(A), kept(B)], { tried: passed(A) }, move(A)],
  ['sync tries no version on a free name', pin([B]), [kept(B)], { tried: passed(), trials: 'replacements' }, move(B)],
  [
    'an earlier version that has failed is not put back',
    pin([B, A]),
    [kept(A)],
    { ...lacking, tried: new Map([[A.digest, false]]) },
    { kind: 'fetch' },
  ],
  ['a converted version is not installed again', pin([A]), [row(kept(A).name, C)], {}, refusal('ModelConverted')],
  [
    'nor is a converted tag put back',
    pin([A]),
    [tag(B), tag(C), kept(A)],
    { placed: A.digest },
    refusal('ModelConverted'),
  ],
  ["another gate's move is not undone", pin([A]), [tag(B), kept(A), kept(B)], { yielding: true }, { kind: 'yield' }],
  [
    'nor is its version removed',
    pin([A], { keep: 0 }),
    [tag(A), kept(A), kept(B)],
    { isOthers: () => true },
    { kind: 'done' },
  ],
  [
    'only a delivered version is surplus',
    pin([A], { keep: 0 }),
    [tag(A), kept(A), found(B), replaced(C)],
    {},
    { kind: 'done' },
  ],
  ['a rollback needs no manifest', pin([A], { manifests: [] }), [kept(A)], {}, { kind: 'move' }],
  ['a new digest needs one', pin([B], { manifests: [A.text] }), [], {}, refusal('NoManifest')],
  ['scratch goes last', pin([A]), [tag(A), kept(A), row(SCRATCH, C)], {}, { kind: 'remove', name: SCRATCH }],
  [
    'a second name with another model stays',
    pin([A], { keep: 0 }),
    [tag(A), kept(A), row(kept(B).name, C)],
    {},
    { kind: 'done' },
  ],
  ['the oldest version goes', pin([A]), [tag(A), kept(A), kept(B, 5), kept(C, 9)], {}, removal(C)],
  ['an accepted one goes last', pin([A, C]), [tag(A), kept(A), kept(B, 5), kept(C, 9)], {}, removal(B)],
  ['an accepted one outlasts the move', pin([A, B], { keep: 0 }), [tag(A, 1), kept(A), kept(B)], {}, { kind: 'done' }],
  ['but not for long', pin([A, B], { keep: 0 }), [tag(A, 3), kept(A), kept(B)], {}, removal(B)],
  [
    'none goes while one answers',
    pin([A], { keep: 0 }),
    [tag(A), kept(A), kept(B)],
    { versionInUse: true },
    { kind: 'done' },
  ],
  ['sync leaves a model that is right alone', pin([A]), [tag(A)], { serving: false }, { kind: 'done' }],
  ['a list of manifests is left alone', pin([A]), [tag(B), tag(C), kept(A)], {}, refusal('ManifestList')],
  ['and holds if all of it is accepted', pin([A, B]), [tag(A), tag(B)], {}, { kind: 'done' }],
  ['two spellings are a conflict', pin([A]), [tag(A), row('Tiny:latest', B)], {}, refusal('Conflict')],
  [
    "another pin's model is not replaced",
    [pin([B]), pin([A], { delivery: undefined })],
    [tag(A)],
    {},
    refusal('Conflict'),
  ],
  [
    'unless that pin accepts the new one',
    [pin([B]), pin([A, B], { delivery: undefined })],
    [tag(A), replaced(A)],
    {},
    { kind: 'install' },
  ],
  ['of two, the one whose version is kept leads', [pin([B], { named: true }), pin([A])], [kept(A)], {}, move(A)],
  [
    'and on an empty server the older',
    [pin([B]), pin([A], { named: true })],
    [],
    {},
    { manifest: { digest: A.digest } },
  ],
])('%s', (_, pins, rows, around, step) => {
  expect(plan(pins, rows, around)).toMatchObject(step);
});

test('from any state the steps end on the digest, never leave an accepted one, and remove only their own names', () => {
  const version = fc.constantFrom(A, B, C, D);
  const versions = fc.uniqueArray(version);
  const state = fc.record({
    accepted: fc.uniqueArray(version, { minLength: 1 }),
    keep: fc.nat(2),
    tagged: fc.option(version),
    saved: versions,
    fetched: fc.boolean(),
    serving: fc.boolean(),
  });
  return forAll([state], ({ accepted, keep, tagged, saved, fetched, serving }) => {
    const rows = [row('foreign:latest', A), ...(tagged ? [tag(tagged)] : []), ...saved.map((each) => kept(each))];
    const server = new Map(rows.map((each) => [each.name, each]));
    const put = (added) => server.set(added.name, added);
    let missing = fetched ? [] : accepted[0].blobs;
    for (let steps = 0; ; steps++) {
      expect(steps).toBeLessThan(12);
      const step = plan(pin(accepted, { keep }), [...server.values()], { missing, serving });
      if (step.kind === 'done') break;
      if (step.kind === 'fetch') missing = [];
      if (step.kind === 'install') put(kept(step.manifest));
      if (step.kind === 'save') put(row(step.as, step));
      if (step.kind === 'remove') expect(/delivered-/.test(step.name) && server.delete(step.name)).toBe(true);
      if (step.kind !== 'move') continue;
      expect(server.has(step.version.name) && accepted.some(({ digest }) => digest === step.version.digest)).toBe(true);
      put(tag(step.version));
    }
    expect([server.get('tiny:latest').digest, missing]).toEqual([accepted[0].digest, []]);
    expect([...server.keys()].filter((name) => /delivered-/.test(name)).length).toBeLessThanOrEqual(keep + 1);
  });
});

describe('a second name', () => {
  test('that release 0.2 made is read as that of a model which must stay', () => {
    const names = ['', 'replaced-'].map((kind) => `modelpin.invalid/${kind}feeiepemlk-bbbbbbbbbbbb/tiny:latest`);
    const rows = names.map((name) => row(name, { digest: '1'.repeat(64) }));
    const { versions, kept } = installedOf('tiny', new Map(rows.map((each) => [each.name, [each]])));
    expect([versions.map(({ origin }) => origin), kept.length]).toEqual([['found', 'replaced'], 2]);
  });

  test("ends as the model's does, and adds no digit", () => {
    expect(versionName('hf.co/Org/deepseek-r1:Q4', `26b${'e4b'.repeat(20)}1`, 'delivered')).toMatch(
      /^[a-z./-]+\/deepseek-r1:Q4$/,
    );
  });

  test('has one owner for every spelling, and another for another namespace', () => {
    const owners = ['tiny', 'library/Tiny:latest', 'tiny:local', 'other/tiny'].map((name) =>
      ownerOf(versionName(name, A.digest, 'found')),
    );
    expect(owners.map((owner) => owner === ownerId('tiny'))).toEqual([true, true, true, false]);
    expect(['tiny', '127.0.0.1:5000/modelpin/tiny:latest', 'modelpin.invalid/me/tiny'].filter(ownerOf)).toEqual([]);
  });
});
