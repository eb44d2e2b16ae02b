import { join } from 'node:path';
import { TABLE_CONFIG_MAP, TABLE_KEY } from '../../core/table/table.ts';
import { messageOf } from '../../core/util/errors.ts';
import { API_VERSION } from '../../crds/src/kinds.ts';
import { tempDir } from '../lab/cleanup.ts';
import { tinyGguf } from '../lab/gguf.ts';
import { type Kubernetes, startKubernetes } from '../lab/kubernetes.ts';
import { type Ollama, startOllama } from '../lab/ollama.ts';
import { freePort } from '../lab/ports.ts';
import { startServer } from '../lab/server.ts';
import { createTrainedModel, TRAINED_MODEL } from '../lab/trained-model.ts';
import { syncVolume } from '../lab/volume.ts';
import { ROOT } from '../launcher/paths.js';
import { say } from './print.ts';

export const MODEL = 'smollm2:135m';
/** The pinned weights under a second name, to point the tag back at. */
export const ORIGINAL = 'original';
export const IMPOSTOR = 'impostor';
/** The same model as a file, for llama-server. */
export const LLAMA_MODEL = 'smollm2:gguf';
export const WINDOW = 512;
export const MAIN = join(ROOT, 'cli/main.ts');

const NAMESPACE = 'default';

/** Everything that the tour runs on. Its processes end with this one. */
export interface Environment {
  kubernetes: Kubernetes;
  primary: Ollama;
  standby: Ollama;
  sidecarUrl: string;
  manifests: string;
  /** False if a generated model stands in. */
  trained: boolean;
}

export async function startEnvironment(mayDownload: boolean): Promise<Environment> {
  const [kubernetes, primary] = await Promise.all([startKubernetes(), startOllama()]);
  await kubernetes.installCrds();
  say('etcd and kube-apiserver are up, with the two CRDs.');

  const { digest, trained } = await createChatModel(primary, mayDownload);
  await primary.copy(MODEL, ORIGINAL);
  await primary.create(IMPOSTOR, { gguf: tinyGguf({ seed: 2 }) });
  const standby = await startOllama({ copyOf: primary });
  say(`Two Ollama ${primary.version} servers hold ${MODEL}: primary at ${primary.url}, standby at ${standby.url}.`);

  const volume = tempDir('volume').path;
  syncVolume(kubernetes, NAMESPACE, TABLE_CONFIG_MAP, volume);
  const port = await freePort();
  await Promise.all([
    startModelpin('in sync', [
      'operator',
      `--kubeconfig=${kubernetes.kubeconfig}`,
      '--allowed-hosts=127.0.0.1',
      '--probe-interval=1s',
    ]),
    startModelpin('listening', ['serve', `--table=${join(volume, TABLE_KEY)}`, `--port=${port}`, '--admin-port=0']),
  ]);
  const sidecarUrl = `http://127.0.0.1:${port}`;
  say(
    `The operator is running, and so is a sidecar at ${sidecarUrl}. A helper stands in for the kubelet, and copies the ConfigMap into the sidecar's volume.`,
  );

  return { kubernetes, primary, standby, sidecarUrl, manifests: manifests(primary, standby, digest), trained };
}

export function startGate(port: number, args: string[]): Promise<void> {
  const listeners = ['--listen=127.0.0.1', `--port=${port}`, '--admin-port=0'];
  return startModelpin('listening', ['gate', ...args, `--state-dir=${tempDir('state').path}`, ...listeners]);
}

/** Returns once its output has `ready`. */
async function startModelpin(ready: string, args: string[]): Promise<void> {
  await startServer(process.execPath, [MAIN, ...args], {
    isReady: (server) => server.output().includes(ready),
  });
}

async function createChatModel(ollama: Ollama, mayDownload: boolean): Promise<{ digest: string; trained: boolean }> {
  if (mayDownload) {
    try {
      return { digest: await createTrainedModel(ollama, MODEL), trained: true };
    } catch (error) {
      say(`${TRAINED_MODEL.repository} cannot be had: ${messageOf(error)}`);
    }
  }
  say(`A generated model with random weights stands in for ${MODEL}, so the answers will be gibberish.`);
  return { digest: await ollama.create(MODEL, { gguf: tinyGguf({ seed: 1 }) }), trained: false };
}

function manifests(primary: Ollama, standby: Ollama, digest: string): string {
  const backend = (name: string, { url, version }: Ollama, priority: number) => `apiVersion: ${API_VERSION}
kind: InferenceBackend
metadata: {name: ${name}}
spec: {url: "${url}", priority: ${priority}, runtimeVersion: "${version}"}`;
  const model = `apiVersion: ${API_VERSION}
kind: PinnedModel
metadata: {name: smollm2}
spec:
  model: ${MODEL}
  digest: sha256:${digest}
  default: true
  backends: [{name: primary}, {name: standby}]
  context: {tokens: ${WINDOW}, defaultOutputTokens: 48}
  defaults: {temperature: 0}`;
  return [backend('primary', primary, 1), backend('standby', standby, 2), model].join('\n---\n');
}
