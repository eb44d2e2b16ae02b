// llama-server's pods as people deploy them, with the gate's label and nothing else of modelpin's.
import { hash } from 'node:crypto';
import { writeLock } from '../../../core/llama/lock.ts';
import { tinyGguf } from '../../../scripts/lab/gguf.ts';
import { backend, object, service } from '../../support/operator-fixtures.ts';

/** The lock of a tiny model, with `contents`: the bytes of each of its `blobs`. */
export function lockedModel(seed, name = 'tiny.gguf') {
  const gguf = tinyGguf({ seed });
  const lock = writeLock([{ role: 'weights', name, size: gguf.length, digest: hash('sha256', gguf) }]);
  return { ...lock, contents: [Buffer.from(lock.config), gguf] };
}

const env = (values) => Object.entries(values).map(([name, value]) => ({ name, value }));
const probe = (path, port) => ({ httpGet: { path, port }, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60 });
const probes = (path, port) => ({ startupProbe: probe(path, port), livenessProbe: probe(path, port) });
const WEIGHTS = { name: 'weights', configMap: { name: 'weights' } };
const ASK_HEALTH = "fetch('http://localhost:80/health').then(({ ok }) => process.exit(ok ? 0 : 1))";

/** Each loads `tiny.gguf` of the ConfigMap `weights`. */
export const LLAMA_SHAPES = {
  // Flags, a named port, and an init container that downloads to a volume which the server only reads.
  llmkube: (image) => ({
    targetPort: 'http',
    container: {
      args: '--model /models/3f2a/model.gguf --host 0.0.0.0 --port 8080 --ctx-size 2048 --threads 1 --metrics'.split(
        ' ',
      ),
      ports: [{ name: 'http', containerPort: 8080 }],
      ...probes('/health', 'http'),
      volumeMounts: [{ name: 'cache', mountPath: '/models', readOnly: true }],
    },
    initContainers: [
      {
        name: 'model-downloader',
        image,
        command: ['sh', '-ec', 'mkdir -p /models/3f2a; cp /weights/tiny.gguf /models/3f2a/model.gguf'],
        volumeMounts: [
          { name: 'cache', mountPath: '/models' },
          { name: 'weights', mountPath: '/weights' },
        ],
      },
    ],
    volumes: [{ name: 'cache', emptyDir: {} }, WEIGHTS],
  }),
  // Variables alone, not root, no containerPort, and a file that is reached through symbolic links.
  'app-template': () => ({
    targetPort: 9000,
    container: {
      env: env({
        FOLDER: '/models',
        LLAMA_ARG_MODEL: '$(FOLDER)/tiny.gguf',
        LLAMA_ARG_PORT: '9000',
        LLAMA_ARG_CTX_SIZE: '2048',
        LLAMA_ARG_THREADS: '1',
        LLAMA_ARG_ENDPOINT_METRICS: '1',
      }),
      ...probes('/v1/health', 9000),
      volumeMounts: [{ name: 'weights', mountPath: '/models', readOnly: true }],
    },
    securityContext: { runAsUser: 568, runAsGroup: 568, fsGroup: 568 },
    volumes: [WEIGHTS],
  }),
  // A command, $(VAR) from envFrom in a relative path, a port below 1024, an exec probe, and a mount inside another.
  plain: () => ({
    targetPort: 80,
    container: {
      command: '/app/bin/llama-server -m gguf/$(MODEL_FILE) --port 80 -c 2048 -np 2 -t 1 --metrics'.split(' '),
      workingDir: '/data',
      envFrom: [{ configMapRef: { name: 'settings' } }],
      readinessProbe: { exec: { command: ['node', '--eval', ASK_HEALTH] }, periodSeconds: 5, timeoutSeconds: 20 },
      volumeMounts: [
        { name: 'data', mountPath: '/data' },
        { name: 'weights', mountPath: '/data/gguf' },
      ],
    },
    volumes: [{ name: 'data', emptyDir: {} }, WEIGHTS],
  }),
};

export const settingsOfPlain = (namespace) =>
  object('v1', 'ConfigMap', `${namespace}/settings`, { data: { MODEL_FILE: 'tiny.gguf' } });

/** No model, and an empty volume that it only reads. */
export const ROUTER = {
  targetPort: 8080,
  container: {
    args: ['--threads', '1'],
    ...probes('/health', 8080),
    volumeMounts: [{ name: 'models', mountPath: '/models', readOnly: true }],
  },
  volumes: [{ name: 'models', emptyDir: {} }],
};

/** A backend, its Service and its Pod, all called as `id` says. */
export function llamaPod(id, image, { targetPort, container, ...spec }, backendSpec = {}) {
  const [, name] = id.split('/');
  const containers = [{ name: 'llama', image, ...container }];
  const labels = { app: name, 'modelpin.dev/gate': name };
  return [
    backend(id, { protocol: 'LlamaServer', service: { name, port: 11434 }, gate: {}, ...backendSpec }),
    service(id, { selector: { app: name }, ports: [{ port: 11434, targetPort }] }),
    object('v1', 'Pod', id, { spec: { containers, terminationGracePeriodSeconds: 5, ...spec } }, { labels }),
  ];
}
