import { cp } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { explain } from '../launcher/progress.js';
import { tempDir } from './cleanup.ts';
import { callOllama, createModel, type ModelSettings, modelDigest } from './ollama-api.ts';
import { isAtLeast } from './ollama-versions.ts';
import { freePort } from './ports.ts';
import { type Process, withoutVariables } from './process.ts';
import { killServer, startServer } from './server.ts';
import { toolPath } from './tools.ts';

const PINNED_VERSIONS = ['0.11.11', '0.13.5', '0.24.0'] as const;
const supplied = await suppliedOllama(process.env.MODELPIN_TEST_OLLAMA);

/** That of the binary in MODELPIN_TEST_OLLAMA, or else the newest pinned one. */
export const DEFAULT_VERSION = supplied?.version ?? '0.24.0';
/** What version-by-version suites run over. The default comes last. */
export const OLLAMA_VERSIONS = [...PINNED_VERSIONS.filter((version) => version !== DEFAULT_VERSION), DEFAULT_VERSION];
/** Those that can refuse a long prompt. */
export const EXACT_VERSIONS = OLLAMA_VERSIONS.filter((version) => isAtLeast(version, '0.12.6'));

export { isAtLeast };

export interface OllamaOptions {
  /** One of OLLAMA_VERSIONS. */
  version?: string;
  /** A loopback address. Default 127.0.0.1. */
  host?: string;
  port?: number;
  env?: NodeJS.ProcessEnv;
  /** Starts from a copy of that server's store. Creating a model twice would not do: its digest covers the path. */
  copyOf?: Ollama;
}

export interface Ollama {
  url: string;
  port: number;
  version: string;
  /** The path of the `ollama` CLI. */
  binary: string;
  /** The folder that holds its models. */
  store: string;
  pid(): number | undefined;
  /** All output so far, over every restart. */
  log(): string;
  /** Returns the digest, without `sha256:`. The template is ChatML with tools, unless one is given. */
  create(name: string, model: ModelSettings & { gguf: Buffer }): Promise<string>;
  copy(from: string, to: string): Promise<void>;
  digest(name: string): Promise<string>;
  /** SIGKILL for the server and its runners. The store is kept. */
  kill(): Promise<void>;
  /** On the same port and store, whether or not it is running. */
  restart(): Promise<void>;
  freeze(): void;
  thaw(): void;
  /** Kills it and removes the store. */
  stop(): Promise<void>;
}

// Ollama grants the tools capability to a template that mentions .Tools, and learns from it how calls are written.
const CHATML_WITH_TOOLS = `{{ if .Tools }}<|im_start|>tools
{{ range .Tools }}{{ json . }}
{{ end }}<|im_end|>
{{ end }}{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}{{ if .ToolCalls }}{{ range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ json .Function.Arguments }}}
</tool_call>{{ end }}{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
`;

/** A real Ollama with a home and a store of its own. */
export async function startOllama(options: OllamaOptions = {}): Promise<Ollama> {
  const { version = DEFAULT_VERSION } = options;
  if (version === supplied?.version) return startBinary(supplied.binary, options);
  const pinned = PINNED_VERSIONS.find((candidate) => candidate === version);
  if (!pinned) throw new Error(`the lab has no Ollama ${version}, only ${OLLAMA_VERSIONS.join(', ')}`);
  return startBinary(toolPath(`ollama-${pinned}`, 'ollama'), options);
}

async function suppliedOllama(path: string | undefined): Promise<Pick<Ollama, 'binary' | 'version'> | undefined> {
  if (!path) return undefined;
  try {
    // npm runs a script in the package's folder, and says in INIT_CWD where the user was.
    const ollama = await startBinary(resolve(process.env.INIT_CWD ?? '', path), {});
    await ollama.stop();
    return ollama;
  } catch (error) {
    throw new Error(`MODELPIN_TEST_OLLAMA must be the path of an Ollama binary, but ${path} is not: ${explain(error)}`);
  }
}

async function startBinary(binary: string, options: OllamaOptions): Promise<Ollama> {
  const { host = '127.0.0.1', port = await freePort(), copyOf } = options;
  const url = `http://${host.includes(':') ? `[${host}]` : host}:${port}`;
  const home = tempDir('ollama');
  const store = join(home.path, 'models');
  // From 0.40 a name is a relative link, which must go on pointing into the copy.
  if (copyOf) await cp(copyOf.store, store, { recursive: true, preserveTimestamps: true, verbatimSymlinks: true });

  // Whoever works on this project is likely to have tuned an Ollama of their own.
  const env = {
    ...withoutVariables('OLLAMA_'),
    ...options.env,
    HOME: home.path,
    OLLAMA_HOST: url,
    OLLAMA_MODELS: store,
    OLLAMA_NO_CLOUD: '1',
  };
  // Waiting for its own log line first keeps another server on that port from passing for this one.
  const isReady = async (server: Process): Promise<boolean> =>
    server.output().includes('Listening on') && Boolean(await callOllama(url, '/api/version'));
  const runs: Process[] = [];
  const kill = (): Promise<void> => killServer(runs.at(-1));
  const restart = async (): Promise<void> => {
    await kill();
    runs.push(await startServer(binary, ['serve'], { env, isReady }));
  };
  await restart();
  const { version }: { version: string } = JSON.parse(await callOllama(url, '/api/version'));

  return {
    url,
    port,
    version,
    binary,
    store,
    pid: () => runs.at(-1)?.pid,
    log: () => runs.map((server) => server.output()).join(''),
    create: (name, { gguf, template = CHATML_WITH_TOOLS, parameters, ...settings }) =>
      // A runner's threads spin while they wait for each other, which crawls when several share a few cores.
      createModel(
        url,
        name,
        { 'model.gguf': gguf },
        { ...settings, template, parameters: { num_thread: 1, ...parameters } },
      ),
    copy: async (source, destination) => {
      await callOllama(url, '/api/copy', { source, destination });
    },
    digest: (name) => modelDigest(url, name),
    kill,
    restart,
    freeze: () => runs.at(-1)?.signal('SIGSTOP'),
    thaw: () => runs.at(-1)?.signal('SIGCONT'),
    stop: () => kill().then(home.remove),
  };
}
