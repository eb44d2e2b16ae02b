import { describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { injectPod } from '../../operator/inject/inject.ts';
import { parseDocuments } from '../manifests/documents.ts';
import { formatProblems } from '../manifests/problem.ts';
import { injectFile, joinFiles } from './file.ts';
import { applyPatch } from './patch.ts';

const SETTINGS = { image: 'registry.example.com/modelpin:1', pullSecrets: ['no', '0644'] };
const inject = (text, settings = SETTINGS) => injectFile('a.yaml', text, settings);
const values = (text) => parseDocuments('a.yaml', text).documents.map(({ value }) => value);

const HEAD = 'apiVersion: v1\nkind: Pod\n';
const POD = {
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'web', labels: { app: 'web' } },
  spec: { initContainers: [{ name: 'setup' }], containers: [{ name: 'app', args: ['a'] }] },
};
const DEPLOYMENT = `# The shop.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web,   annotations: {big: "12345678901234567890"}}
spec:
    selector:
        matchLabels:
            app: web
    template:
        metadata:
            labels:
                app: web   # matches the selector
        spec:
            enableServiceLinks: no
            activeDeadlineSeconds: 9007199254740993
            initContainers:
            # Runs first.
            - name: setup
            containers:
            -   name: app
                args:
                - >
                  folded
                  text

            # For the keys.
            volumes:
            - name: keys
              secret: {defaultMode: 0400}
`;

test('only adds lines, so comments, order, quotes and numbers stay as they were', () => {
  const source = `---\n# Nothing here.\n---\nkind: ConfigMap\ndata: {a: 'yes', b: 1e3}\n---\n${DEPLOYMENT}...\n`;
  const { text, problems } = inject(source);
  const missing = source.split('\n');
  for (const line of text.split('\n')) if (line === missing[0]) missing.shift();
  expect([problems, missing]).toEqual([[], []]);
  expect(text).toMatch(/initContainers:\n {12}- name: modelpin\n.*# Runs first.\n {12}- name: setup\n/s);
  expect(text).toMatch(/- name: "no"\n +- name: "0644"\n/);
});

describe("gives what the webhook's patch gives, and nothing more the second time", () => {
  test.each(
    Object.entries({
      'block style': stringify(POD),
      'no last line break': stringify(POD).trimEnd(),
      'CRLF and a BOM': `\uFEFF${stringify(POD).replaceAll('\n', '\r\n')}`,
      'an indented document': stringify(POD).replace(/^/gm, '  '),
      'flow style': stringify(POD, { collectionStyle: 'flow' }),
      'compact JSON': JSON.stringify(POD),
      'JSON with tabs': JSON.stringify(POD, null, '\t'),
      'a JSON stream': JSON.stringify(POD, null, 2).repeat(2),
      'trailing commas': `${HEAD}spec: {containers: [{name: a, }, ], # why\n  }`,
      'empty values': `${HEAD}metadata:\n  labels: # none\nspec:\n  volumes: []\n  initContainers: ~\n  containers:\n  - name: a\n    volumeMounts:`,
      'empty values in flow': `${HEAD}metadata: {labels: }\nspec: {volumes: [], containers: [{name: a, volumeMounts: null}]}`,
      'a kept block scalar': `${HEAD}spec:\n  containers:\n  - name: a\n    workingDir: |+\n      x\n\n\n`,
      'a label to replace': `${HEAD}metadata:\n  labels:\n    modelpin.dev/injected: "false"\nspec: {containers: []}`,
      'shared labels': `${HEAD}metadata:\n  labels: &l\n    a: b\n  annotations: *l # same\nspec:\n  nodeSelector: {<<: *l}\n  containers: []`,
      'aliased labels': `${HEAD}metadata:\n  annotations: &l {a: b}\n  labels: *l\nspec: {containers: []}`,
      'merged containers': `${HEAD}spec:\n  containers:\n  - &a\n    name: a\n    volumeMounts: &m\n    - {name: v, mountPath: /v}\n  - <<: *a\n    name: b\n  - name: c\n    volumeMounts: *m\n  initContainers:\n  - *a`,
      'a merged spec': `${HEAD}x: &spec\n  containers: [{name: a}]\nspec:\n  <<: [*spec]`,
      'an anchor on a key': `${HEAD}spec:\n  &k containers:\n  - &n name: a`,
    }),
  )('%s', (_, source) => {
    const expected = values(source);
    for (const pod of expected) applyPatch(pod, injectPod(pod, SETTINGS).patch);
    const { text, problems } = inject(source);
    expect(problems).toEqual([]);
    expect(values(text)).toEqual(expected);
    expect(expected[0].spec.initContainers[0].name).toBe('modelpin');
    expect(inject(text)).toMatchObject({ text, problems: [] });
  });
});

test('JSON stays JSON', () => {
  const { text } = inject(JSON.stringify(POD, null, 2));
  expect(text).toBe(`${JSON.stringify(JSON.parse(text), null, 2)}\n`);
});

test('looks inside lists, and past the Jobs of other groups', () => {
  const foreign = { apiVersion: 'batch.example.com/v1', kind: 'Job', spec: { template: POD } };
  const pods = { apiVersion: 'v1', kind: 'PodList', items: [{ spec: POD.spec }] };
  const { text, workloads } = inject(stringify({ apiVersion: 'v1', kind: 'List', items: [foreign, POD, pods] }));
  const { items } = values(text)[0];
  expect([workloads, items[0]]).toEqual([2, foreign]);
  for (const { spec } of [items[1], items[2].items[0]]) expect(spec.initContainers[0].name).toBe('modelpin');
});

test('says where a workload is skipped or denied, and why', () => {
  const pod = (labels) =>
    `${HEAD}metadata: {name: web, labels: {${labels}}}\nspec: {hostNetwork: yes, containers: []}\n`;
  const choices = ['', 'modelpin.dev/inject: disabled', 'modelpin.dev/inject: enabled'];
  const source = [...choices.map(pod), 'apiVersion: apps/v1\nkind: Deployment\nspec: {replicas: 2}\n'].join('---\n');
  const { text, problems } = inject(source);
  expect(text).toBe(source);
  expect(formatProblems(problems)).toEqual([
    expect.stringMatching(/^a.yaml:1:1: warning: Pod web: no sidecar was added: .*host's network/),
    expect.stringMatching(/^a.yaml:11:1: Pod web: .*host's network/),
    expect.stringMatching(/^a.yaml:18:1: Deployment with no name: it has no pod template/),
  ]);
});

test('warns that a sidecar already there keeps its image', () => {
  const { text } = inject(DEPLOYMENT);
  expect(inject(text, { image: 'registry.example.com/modelpin:2' })).toMatchObject({
    text,
    problems: [{ warning: true, message: expect.stringContaining(SETTINGS.image) }],
  });
});

test('refuses a form that it would spoil', () => {
  const { problems } = inject(`${HEAD}metadata:\n  ? labels\nspec: {containers: []}\n`);
  expect(formatProblems(problems)).toEqual([expect.stringMatching(/^a.yaml:1:1: cannot add the sidecar/)]);
});

test('joins files into one stream of the same documents', () => {
  const [json, yaml] = ['{"a": 1}{"a": 2}', '# Three.\n---\na: 3'].map((source) => inject(source));
  const numbers = (...files) => values(joinFiles(files)).flatMap((value) => value?.a ?? []);
  expect(numbers(json, inject(''), json)).toEqual([1, 2, 1, 2]);
  expect(numbers(json, yaml, yaml, json)).toEqual([1, 2, 3, 3, 1, 2]);
});

test.each([
  ['containers', 'value: 0.0.0.0 # every address'],
  ['containers', 'valueFrom:\n            configMapKeyRef: {name: ollama, key: host}'],
  ['initContainers', 'value: "0.0.0.0"'],
])("the gate's label moves an Ollama among the %s that has %s", (list, host) => {
  const source = `${HEAD}metadata:
  labels: {modelpin.dev/gate: gpu}
spec:
  ${list === 'containers' ? '' : 'containers: [{name: app}]'}
  ${list}:
    - name: ollama
      image: ollama/ollama
      restartPolicy: Always
      ports: [{containerPort: 11434}]
      env:
        - name: OLLAMA_HOST
          ${host}
`;
  const { text, problems } = inject(source);
  expect(problems.filter(({ warning }) => !warning)).toEqual([]);
  const [{ spec }] = values(text);
  expect(spec.initContainers[0].name).toBe('modelpin-gate');
  expect(spec[list].at(-1).env.map(({ value, valueFrom }) => valueFrom ?? value)).toEqual(['127.0.0.1:21434']);
  expect(inject(text)).toMatchObject({ text, problems: [] });
});

test.each([
  ['sleep: {seconds: 9}', { sleep: null, httpGet: { path: '/drained' } }],
  ['exec: {command: [ollama, stop, qwen]}', { exec: { command: expect.arrayContaining(['/bin/sh', 'qwen']) } }],
  [
    'exec:\n                command:\n                - sh\n                - -c\n                - echo bye',
    { exec: { command: expect.arrayContaining(['modelpin', 'echo bye']) } },
  ],
  ['httpGet: {port: 8080}', { httpGet: { port: 11433 } }],
])('a gated Deployment with the hook %j is rewritten, and warned of its shared claim', (hook, preStop) => {
  const { text, problems } = inject(`apiVersion: apps/v1
kind: Deployment
metadata: {name: ollama}
spec:
  replicas: 2
  template:
    metadata: {labels: {modelpin.dev/gate: gpu}}
    spec:
      volumes: [{name: data, persistentVolumeClaim: {claimName: models}}]
      containers:
        - name: ollama
          image: ollama/ollama
          volumeMounts: [{name: data, mountPath: /root/.ollama}]
          lifecycle:
            preStop:
              ${hook}
`);
  expect(problems).toMatchObject([{ warning: true, message: expect.stringContaining('the one claim models') }]);
  expect(values(text)[0].spec.template.spec.containers[0].lifecycle).toMatchObject({ preStop });
});
