import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { SERVER_VARIABLE_PREFIX, ServerArguments } from '../../core/llama/arguments.ts';
import { DEFAULT_DELAY_SECONDS } from '../../core/pod/drain.ts';
import { keepRead } from '../../core/util/follow.ts';
import { userStateDir } from '../../core/util/state-dir.ts';
import { quoted } from '../../core/util/text.ts';
import { followKeys } from '../../gate/callers/keys.ts';
import { startGate } from '../../gate/gate.ts';
import type { LlamaOptions } from '../../gate/llama/server.ts';
import { certificateFiles } from '../../gate/tls.ts';
import { EVERY_ADDRESS } from '../../proxy/listeners/listeners.ts';
import { followRegistry, type RegistryFlags, withRegistryProxyFlags } from '../registry-flags.ts';
import { durationOption, host, type ServeFlags, withProxyFlags } from '../serve/options.ts';
import { runProxy } from '../serve/run.ts';
import type { TableSource } from '../serve/sources.ts';
import { upTo } from '../values.ts';

export interface GateFlags extends ServeFlags, RegistryFlags {
  upstream: string;
  store?: string;
  stateDir?: string;
  parallel?: number;
  protocol?: 'Ollama' | 'LlamaServer';
  serverRoot?: string;
  serverDir?: string;
  keysDir?: string;
  tlsCert?: string;
  tlsKey?: string;
  drainDir?: string;
  drainDelay: number;
}

/** The flags of the gate, wherever its table comes from. */
export function withGateFlags(command: Command): Command {
  command
    .requiredOption('--upstream <url>', "the server's address, which nobody else should be able to reach", upstream)
    .option(
      '--store <folder>',
      "Ollama's models folder, so that the weights are hashed; for a llama-server router, where to put models",
    )
    .addOption(
      new Option('--protocol <name>', "the kind of server (default: its backend's protocol)").choices([
        'Ollama',
        'LlamaServer',
      ]),
    )
    .option('--server-root <folder>', "where the gate finds llama-server's /, if that is in a container")
    .option('--server-dir <folder>', "llama-server's working directory, for relative paths")
    .argument('[server...]', "after --, llama-server's command line, if the gate cannot see that process")
    .option(
      '--state-dir <folder>',
      "where to keep hashes and today's use between runs (default: ~/.local/state/modelpin)",
    )
    .option('--parallel <count>', "Ollama's OLLAMA_NUM_PARALLEL, if the gate cannot see that process", upTo(1024))
    .option('--keys-dir <folder>', 'holds one file for each caller, named for it, with its key')
    .option('--tls-cert <file>', 'with --tls-key, the port takes HTTPS too')
    .option('--tls-key <file>', "the certificate's private key")
    .option('--registry-auth <file>', 'a Docker config with the logins of registries')
    .option('--credentials-dir <folder>', 'holds a file NAMESPACE.NAME for each peer backend that has auth')
    .option('--gate-token-file <file>', "holds the pod's service-account token, to show to peers")
    .option('--drain-dir <folder>', "where a pod's preStop hooks and the gate tell each other of a drain")
    .addOption(durationOption('--drain-delay', 'how long a drain still takes new callers', `${DEFAULT_DELAY_SECONDS}s`))
    .option('--listen <address>', "the gate's address (default: all in a pod, else 127.0.0.1 and ::1)", host);
  return withProxyFlags(withRegistryProxyFlags(command));
}

export async function runGate(
  source: TableSource,
  flags: GateFlags,
  serverArgs: string[],
  inPod = Boolean(process.env.KUBERNETES_SERVICE_HOST),
): Promise<void> {
  const { upstream, store, parallel, tlsCert, tlsKey } = flags;
  if (!tlsCert !== !tlsKey) throw new Error('give both --tls-cert and --tls-key, or neither');
  await runProxy(source, flags, async (options) => {
    const { log, table } = options;
    const { protocol = Object.values(table?.backends ?? {})[0]?.protocol } = flags;
    const llama = protocol === 'LlamaServer' ? llamaOptions(flags, serverArgs) : undefined;
    if (!llama) checkOllamaFlags(flags, serverArgs);
    const { stateDir = defaultStateDir(store ?? '/', upstream) } = flags;
    const certificate = tlsCert && tlsKey ? certificateFiles(tlsCert, tlsKey) : undefined;
    const { drainDir: folder, drainDelay: delayMs, drainTimeout: timeoutMs } = flags;
    const drain = folder === undefined ? undefined : { folder, delayMs, timeoutMs };
    return startGate({
      ...options,
      host: flags.listen ?? (inPod ? EVERY_ADDRESS : undefined),
      upstream,
      llama,
      store,
      stateDir,
      parallel,
      drain,
      keys: flags.keysDir ? await followKeys(flags.keysDir, log) : () => undefined,
      certificate: certificate && (await keepRead(certificate, 'certificate', log)),
      registry: await followRegistry(flags, log),
    });
  });
}

function llamaOptions({ serverRoot, serverDir }: GateFlags, serverArgs: string[]): LlamaOptions {
  const own = Object.entries(process.env).filter(([name]) => name.startsWith(SERVER_VARIABLE_PREFIX));
  const variables = Object.fromEntries(own.map(([name, value]) => [name.slice(SERVER_VARIABLE_PREFIX.length), value]));
  const args = serverArgs.length > 0 ? new ServerArguments(serverArgs, variables) : undefined;
  return { root: serverRoot && resolve(serverRoot), folder: serverDir && resolve(serverDir), args };
}

function checkOllamaFlags({ store, serverRoot, serverDir }: GateFlags, [word]: string[]): void {
  if (word !== undefined)
    throw new Error(`${quoted(word)} is no flag, and only a gate before llama-server takes a command line`);
  if (serverRoot || serverDir)
    throw new Error('--server-root and --server-dir are only for a gate before llama-server');
  if (store && existsSync(join(store, 'models/blobs')) && !existsSync(join(store, 'blobs'))) {
    throw new Error(`--store takes the folder that holds blobs and manifests: give ${join(store, 'models')}`);
  }
}

/** Each server gets a folder of its own in the user's state folder. A pod has no home to write to. */
function defaultStateDir(store: string, upstream: string): string | undefined {
  if (process.env.KUBERNETES_SERVICE_HOST) return undefined;
  return userStateDir(`gate-${hash('sha256', `${resolve(store)} ${upstream}`).slice(0, 16)}`);
}

function upstream(text: string): string {
  const url = URL.parse(text.includes('://') ? text : `http://${text}`);
  if (url?.protocol === 'http:' && !url.username && !url.search && url.pathname === '/') return url.origin;
  throw new InvalidArgumentError('Give an address such as http://127.0.0.1:11435.');
}
