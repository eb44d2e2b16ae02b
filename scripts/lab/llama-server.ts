import { mkdir, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { tempDir } from './cleanup.ts';
import { freePort } from './ports.ts';
import { type Process, withoutVariables } from './process.ts';
import { killServer, startServer } from './server.ts';
import { toolPath } from './tools.ts';

/** What may differ from one start to the next. */
export interface LlamaServerCommand {
  /** Further flags, such as `--embeddings`. A relative path starts at the server's `dir`. */
  args?: string[];
  env?: NodeJS.ProcessEnv;
  /** The window of its one slot. Default 4096 with `gguf`; otherwise neither a window nor a slot count is set. */
  window?: number;
  /** Passes `args` and nothing else, so they or `env` must name the server's address. */
  onlyArgs?: boolean;
}

export interface LlamaServerOptions extends LlamaServerCommand {
  /** Its model, kept as `model.gguf`. Without one here, in `args` or in `env`, the server is a router. */
  gguf?: Buffer;
  /** Written into `dir`, by relative path. */
  files?: Record<string, Buffer | string>;
  port?: number;
  /** Listens on a Unix socket rather than on loopback. */
  unix?: boolean;
}

export interface LlamaServer {
  /** Where it listens, as an InferenceBackend's spec has it. */
  address: { url: string } | { socket: string };
  /** Nothing listens at `url` and `port` under `unix`. */
  url: string;
  port: number;
  /** Its working directory and home, which holds its files. */
  dir: string;
  /** The absolute path of one of its files. Default `model.gguf`. */
  path(name?: string): string;
  /** Of the latest start. */
  pid(): number | undefined;
  /** All output so far, over every restart. */
  log(): string;
  /** Resolves once it serves. Each field of `changes` replaces the earlier one, for later starts too. */
  start(changes?: LlamaServerCommand): Promise<void>;
  /** As `start`, on the same address, whether or not it is running. */
  restart(changes?: LlamaServerCommand): Promise<void>;
  /** SIGKILL for the server and a router's children. The files are kept. */
  kill(): Promise<void>;
  /** Kills it and removes its files. */
  stop(): Promise<void>;
}

/** Keeps a server off the network, and its threads from spinning while they share a few cores. */
export const LAB_FLAGS = ['--threads', '1', '--offline', '--no-webui'];

/** A real llama-server. With one model it answers to any name. */
export async function startLlamaServer(options: LlamaServerOptions = {}): Promise<LlamaServer> {
  const server = await createLlamaServer(options);
  await server.start();
  return server;
}

/** The files and the address of a real llama-server that is not running yet. */
export async function createLlamaServer(options: LlamaServerOptions = {}): Promise<LlamaServer> {
  const { gguf, files, unix = false, port = await freePort() } = options;
  const home = tempDir('llama');
  const path = (name = 'model.gguf'): string => join(home.path, name);
  for (const [name, contents] of Object.entries({ ...(gguf && { 'model.gguf': gguf }), ...files })) {
    await mkdir(dirname(path(name)), { recursive: true });
    await writeFile(path(name), contents);
  }
  // Only a host that ends in .sock is taken for a path.
  const socket = path('llama.sock');
  const url = `http://127.0.0.1:${port}`;
  const ownFlags = ({ window = gguf && 4096 }: LlamaServerCommand): string[] => [
    ...(unix ? ['--host', socket] : ['--host', '127.0.0.1', '--port', String(port)]),
    ...(gguf ? ['--model', path()] : []),
    ...(window === undefined ? [] : ['--ctx-size', String(window), '--parallel', '1']),
    ...LAB_FLAGS,
  ];

  let command: LlamaServerCommand = options;
  const runs: Process[] = [];
  // Noting the process here keeps the pid and the output of a start that is under way or has failed.
  const isReady = (server: Process): boolean => {
    if (!runs.includes(server)) runs.push(server);
    return server.output().includes('server is listening on');
  };
  const kill = (): Promise<void> => killServer(runs.at(-1));
  const restart = async (changes: LlamaServerCommand = {}): Promise<void> => {
    command = { ...command, ...changes };
    await kill();
    await rm(socket, { force: true });
    const args = [...(command.onlyArgs ? [] : ownFlags(command)), ...(command.args ?? [])];
    // llama-server takes each of its flags from the environment too.
    const env = { ...withoutVariables('LLAMA_'), HOME: home.path, ...command.env };
    await startServer(toolPath('llama.cpp', 'llama-server'), args, { env, cwd: home.path, isReady });
  };
  return {
    address: unix ? { socket } : { url },
    url,
    port,
    dir: home.path,
    path,
    pid: () => runs.at(-1)?.pid,
    log: () => runs.map((server) => server.output()).join(''),
    start: restart,
    restart,
    kill,
    stop: () => kill().then(home.remove),
  };
}
