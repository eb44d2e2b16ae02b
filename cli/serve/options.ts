import { type Command, InvalidArgumentError, Option } from 'commander';
import { HOST_PATTERN, ORIGIN_PATTERN, type PatternKind } from '../../core/pod/allow-list.ts';
import { MESH_NAMES, type MeshName } from '../../core/table/mesh.ts';
import { parseDuration } from '../../core/util/duration.ts';
import { LOG_LEVELS, type LogLevel } from '../../core/util/log.ts';
import { DEFAULT_LIMITS } from '../../proxy/limits.ts';
import { list, port, upTo } from '../values.ts';

const UNITS: Record<string, number> = { '': 1, Ki: 1024, Mi: 1024 ** 2, Gi: 1024 ** 3 };

/** Deeper than this, writing the JSON out again would overflow the stack. */
const MAX_DEPTH = 1000;

export interface ServeFlags {
  port: number;
  listen?: string;
  tokenFile?: string;
  credentialsDir?: string;
  gateTokenFile?: string;
  allowHost?: string[];
  allowOrigin?: string[];
  adminPort: number;
  adminListen?: string;
  socket?: string;
  prefer?: string;
  mesh?: MeshName;
  logLevel: LogLevel;
  drainTimeout: number;
  maxBodyBytes: number;
  maxAnswerBytes: number;
  maxHeldBytes: number;
  maxJsonDepth: number;
  maxBatchItems: number;
  maxBatchBytes?: number;
  batchTtl?: number;
}

/** The flags of the sidecar, wherever its table comes from. */
export function withServeFlags(command: Command): Command {
  command
    .option('--listen <address>', 'its address (default: 127.0.0.1 and ::1); beyond loopback, needs --token-file', host)
    .option(
      '--token-file <file>',
      'holds a token that callers must send, as Authorization: Bearer, x-api-key or a Basic password',
    )
    .option('--credentials-dir <folder>', 'holds a file NAMESPACE.NAME for each backend that has auth')
    .option('--socket <path>', 'also serve JSON lines on this Unix socket')
    .option('--prefer <backend>', 'the backend to try first, where a request prefers none')
    .addOption(new Option('--mesh <name>', 'the service mesh that carries its requests').choices(MESH_NAMES))
    .option('--gate-token-file <file>', "holds the pod's service-account token for gates");
  return withBatchStoreFlags(withProxyFlags(command));
}

/** The flags that every role has. */
export function withProxyFlags(command: Command): Command {
  return command
    .option('--port <port>', 'the port that apps call; 0 takes a free one', port, 11434)
    .option(
      '--allow-host <names>',
      'further Host names to take on loopback, with commas; * is any text',
      patterns(HOST_PATTERN),
    )
    .option(
      '--allow-origin <origins>',
      'further web pages that may call, as in OLLAMA_ORIGINS',
      patterns(ORIGIN_PATTERN),
    )
    .option('--admin-port <port>', 'the port of the probes; 0 takes a free one', port, 11433)
    .option('--admin-listen <address>', 'its address (default: all in a pod, else 127.0.0.1)', host)
    .addOption(new Option('--log-level <level>', 'what to log').choices(LOG_LEVELS).default('info'))
    .addOption(durationOption('--drain-timeout', 'how long running requests may take after SIGTERM', '25s'))
    .optionsGroup('Limits:')
    .addOption(bytes('--max-body-bytes', "a request's body", DEFAULT_LIMITS.bodyBytes))
    .addOption(bytes('--max-answer-bytes', "a backend's answer", DEFAULT_LIMITS.answerBytes))
    .addOption(bytes('--max-held-bytes', 'all bodies and unsent answers at once', DEFAULT_LIMITS.heldBytes))
    .option('--max-json-depth <levels>', "the nesting of a request's JSON", upTo(MAX_DEPTH), DEFAULT_LIMITS.jsonDepth)
    .option('--max-batch-items <count>', 'the items of one batch', upTo(1_000_000), DEFAULT_LIMITS.batchItems);
}

/** For the roles that run batches themselves. */
export function withBatchStoreFlags(command: Command): Command {
  return command
    .addOption(bytes('--max-batch-bytes', 'all batch jobs and their results', DEFAULT_LIMITS.batchBytes))
    .addOption(durationOption('--batch-ttl', 'how long a finished job is kept', '1h', DEFAULT_LIMITS.batchTtlMs));
}

function bytes(flag: string, description: string, value: number): Option {
  return new Option(`${flag} <size>`, description).argParser(size).default(value, `${value / 1024 ** 2}Mi`);
}

export function host(text: string): string {
  const bare = text.replace(/^\[(.*)\]$/, '$1');
  if (/^([\w.-]+|[\da-f.]*:[\da-f.]*:[\da-f.:]*)$/i.test(bare)) return bare;
  throw new InvalidArgumentError('Give an address such as 0.0.0.0 or ::, with no port.');
}

function patterns({ isValid, advice }: PatternKind): (text: string, earlier?: string[]) => string[] {
  return (text, earlier) => {
    const all = list(text, earlier);
    const bad = all.find((pattern) => !isValid(pattern));
    if (bad === undefined) return all;
    throw new InvalidArgumentError(`In place of ${JSON.stringify(bad)}, give ${advice}.`);
  };
}

export function durationOption(flag: string, description: string, shown: string, ms = duration(shown)): Option {
  return new Option(`${flag} <duration>`, description).argParser(duration).default(ms, shown);
}

export function duration(text: string): number {
  const ms = parseDuration(text);
  if (ms >= 0 && ms <= 0x7fffffff) return ms;
  throw new InvalidArgumentError('Give a duration such as 30s or 5m.');
}

function size(text: string): number {
  const [, amount, unit = ''] = /^([1-9]\d*)(?:(Ki|Mi|Gi)B?)?$/.exec(text) ?? [];
  if (amount) return Number(amount) * (UNITS[unit] ?? 1);
  throw new InvalidArgumentError('Give a number of bytes, or a size such as 512Ki or 64Mi.');
}
