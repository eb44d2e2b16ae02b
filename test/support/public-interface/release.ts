// A release's inputs, and what it made of them. Each folder has what its release added to the inputs of the one before.
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, parseAllDocuments } from 'yaml';
import { ROOT } from '../../../scripts/launcher/paths.js';

export const documents = (text) => parseAllDocuments(text).map((document) => document.toJS());

function merge(base, added) {
  if (base?.constructor !== Object) return added;
  return { ...base, ...Object.fromEntries(Object.entries(added).map(([key, each]) => [key, merge(base[key], each)])) };
}

function release(version, before) {
  const path = (name) => join(ROOT, `test/fixtures/release-${version}`, name);
  const read = (name) => readFileSync(path(name), 'utf8');
  const files = (name) => [...(before?.files(name) ?? []), path(name)];
  return {
    version,
    before,
    files,
    resources: [...(before?.resources ?? []), ...documents(read('resources.yaml'))],
    values: merge(before?.values, parse(read('values.yaml'))),
    requests: [...(before?.requests ?? []), ...parse(read('requests.yaml'))],
    gateRequests: existsSync(path('gate-requests.yaml')) ? parse(read('gate-requests.yaml')) : {},
    recorded: (name) => JSON.parse(read(`recorded/${name}.json`)),
  };
}

export const RELEASE_0_1 = release('0.1');
export const RELEASE_0_2 = release('0.2', RELEASE_0_1);
