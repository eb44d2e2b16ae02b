// What a built checkout's commands, CRDs and chart offer.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { run } from '../../../scripts/lab/process.ts';
import { render } from '../chart.ts';
import { distinct, leaves } from './facts.ts';
import { documents } from './release.ts';

export const IMAGE = '--sidecar-image=localhost/modelpin:1';
const CONTAINERS = { sidecar: 'dist/sidecar.js', 'gate container': 'dist/gate.js' };

/** Node's arguments for a command, or for a container's own program. */
export const program = (root, command) =>
  CONTAINERS[command] ? [join(root, CONTAINERS[command])] : [join(root, 'dist/modelpin.js'), command];
export const modelpin = (root, command, ...args) => run(process.execPath, [...program(root, command), ...args]);

/** The fields that a checkout's CRDs define, named as `leaves` names them. */
function definedFields(root) {
  const walk = ({ properties, items }, path) => {
    if (items) return walk(items, `${path}[]`);
    return properties ? Object.entries(properties).flatMap(([key, each]) => walk(each, `${path}.${key}`)) : [path];
  };
  return ['inferencebackends', 'pinnedmodels'].flatMap((plural) => {
    const { names, versions } = parse(readFileSync(join(root, `crds/${plural}.yaml`), 'utf8')).spec;
    return walk(versions[0].schema.openAPIV3Schema.properties.spec, names.kind);
  });
}

export function unusedFields(root, resources) {
  const used = resources.flatMap(({ kind, spec }) => leaves(spec, kind));
  return definedFields(root).filter(
    (field) => !used.some((leaf) => leaf.startsWith(`${field}:`) || leaf.startsWith(`${field}.`)),
  );
}

export async function flags(root, commands) {
  const facts = {};
  for (const command of commands) {
    const { stdout } = await modelpin(root, command, '--help');
    const options = [...stdout.matchAll(/^ {2}((?:-\w, )?--[\w-]+)( <)?/gm)];
    facts[command] = distinct(options.map(([, flag, value]) => (value ? `${flag} VALUE` : flag)));
  }
  return facts;
}

/** What the values change in the chart's objects, less the version and the contents of alerts and panels. */
export function chartValues(root, release) {
  const facts = (values) =>
    render(values, { chart: join(root, 'charts/modelpin') })
      .filter(({ kind }) => kind !== 'CustomResourceDefinition')
      .flatMap((object) => leaves(object, `${object.kind}/${object.metadata.name}`))
      .filter(
        (fact) => !/helm\.sh\/chart|kubernetes\.io\/version|^\S+\.data\.|\.groups\[\]\.(?!rules\[\]\.alert)/.test(fact),
      );
  const usual = new Set(facts({}));
  return { changed: distinct(facts(release.values).filter((fact) => !usual.has(fact))) };
}

export async function injectedPods(root, release) {
  const { stdout, stderr } = await modelpin(root, 'inject', IMAGE, '-f', ...release.files('pods.yaml'));
  return { pods: documents(stdout).filter((each) => each?.kind === 'Pod'), stderr };
}

/** What the labels and annotations decide. The memory flags are derived, and may be tuned. */
export async function injection(root, release) {
  const { pods, stderr } = await injectedPods(root, release);
  const describe = ({ metadata: { name: pod, labels }, spec: { initContainers, containers, volumes = [] } }) => {
    const added = initContainers?.[0] ?? { name: 'none' };
    const { name, args = [], ports = [], resources = {}, volumeMounts = [], readinessProbe = {} } = added;
    const sidecar = {
      name,
      ports,
      resources,
      volumeMounts,
      readinessProbe,
      args: args.filter((arg) => !arg.startsWith('--max-')),
    };
    const { volumeMounts: mounts = [], env = [] } = containers[0];
    return [pod, distinct(leaves({ labels, mounts, env, volumes, sidecar }, 'pod'))];
  };
  return { ...Object.fromEntries(pods.map(describe)), warnings: [stderr || 'none'] };
}
