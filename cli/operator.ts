import { randomUUID } from 'node:crypto';
import { hostname } from 'node:os';
import { Command, InvalidArgumentError, Option } from 'commander';
import { followCredentials } from '../core/upstream/credentials-dir.ts';
import { createDialer, interfaceAddresses } from '../core/upstream/dialer.ts';
import { parseDuration } from '../core/util/duration.ts';
import { createLogger, LOG_LEVELS, type LogLevel } from '../core/util/log.ts';
import { createApi } from '../operator/kube/api.ts';
import { loadClusterAccess } from '../operator/kube/config.ts';
import { type ReplicaOptions, runReplica, type WebhookOptions } from '../operator/replica.ts';
import { DEFAULT_STAMP_RATE } from '../operator/stamps/reconciler.ts';
import { checkedBy, namespaces } from './arguments.ts';
import { namespaceName } from './manifests/metadata.ts';
import { type SidecarFlags, sidecarSettings, withSidecarFlags } from './sidecar-flags.ts';
import { list, port, upTo } from './values.ts';

type Policy = Pick<ReplicaOptions, 'sharedNamespaces' | 'allowedHosts' | 'allowedRegistries' | 'clusterDomain'>;

interface Flags extends SidecarFlags, Policy {
  kubeconfig?: string;
  credentialsDir?: string;
  probeInterval: number;
  logLevel: LogLevel;
  stamp: boolean;
  stampRate: number;
  namespace?: string;
  healthPort?: number;
  webhookPort?: number;
}

const EXAMPLES = `
The CRDs must be installed: kubectl apply -f crds/

Examples:
  # Offer the models of namespace ai to every other namespace
  modelpin operator --shared-namespaces ai

  # Let backends point at servers outside the cluster
  modelpin operator --allowed-hosts 'gpu-box.lan,*.ml.example.com,10.20.0.0/16'

  # Let gates download pinned models
  modelpin operator --allowed-registries registry.ollama.ai,registry.example.com:5000

  # Run from a workstation, against a test cluster
  modelpin operator --kubeconfig ./kubeconfig --probe-interval 2s --log-level debug`;

export function command(): Command {
  const operator = new Command('operator')
    .description(
      'Run the Kubernetes controller. It compiles PinnedModels and InferenceBackends into a routing table for each ' +
        'namespace, probes every replica, and reports drift in status and Events.',
    )
    .option('--kubeconfig <file>', "default: $KUBECONFIG, else the pod's service account, else ~/.kube/config")
    .option(
      '--shared-namespaces <names>',
      'namespaces whose models reach others, with commas (default: none)',
      namespaces,
    )
    .option(
      '--allowed-hosts <hosts>',
      'names, *.suffixes, addresses and CIDR ranges that a backend may point at, with commas ' +
        '(default: only Services that select pods)',
      list,
    )
    .option(
      '--allowed-registries <hosts>',
      'the same for the repositories that gates download from, each with an optional :port (default: none)',
      list,
    )
    .option('--credentials-dir <folder>', 'holds a file NAMESPACE.NAME for each backend with auth that is to be probed')
    .option('--cluster-domain <domain>', "the cluster's DNS suffix", domain, 'cluster.local')
    .addOption(
      new Option('--probe-interval <duration>', 'how often each replica is probed')
        .argParser(interval)
        .default(10_000, '10s'),
    )
    .addOption(new Option('--log-level <level>', 'the least that is logged').choices(LOG_LEVELS).default('info'))
    .option('--no-stamp', 'never patch pods; a changed table then takes a minute or more to reach them')
    .option(
      '--stamp-rate <number>',
      'the most pod patches a second, in the whole cluster',
      upTo(1000),
      DEFAULT_STAMP_RATE,
    )
    .optionsGroup('In a cluster, as the chart sets them:')
    .option('--namespace <name>', "the operator's own; turns on leader election there", checkedBy(namespaceName))
    .option('--health-port <port>', 'serve /livez, /readyz and /metrics', port)
    .option('--webhook-port <port>', 'serve the injection webhook; needs --namespace and --sidecar-image', port);
  return withSidecarFlags(operator).addHelpText('after', EXAMPLES).action(run);
}

async function run(flags: Flags): Promise<void> {
  const { namespace, sharedNamespaces, allowedHosts, allowedRegistries, clusterDomain } = flags;
  const webhook = webhookOf(flags);
  const log = createLogger(flags.logLevel);
  const { config, inCluster } = loadClusterAccess(flags.kubeconfig, process.env);
  const api = createApi(config);
  const policy = { sharedNamespaces, allowedHosts, allowedRegistries, clusterDomain };
  log.info({ server: api.server, context: config.getCurrentContext(), ...policy }, 'operator started');

  const credentials =
    flags.credentialsDir === undefined ? undefined : await followCredentials(flags.credentialsDir, log);
  const stopping = new AbortController();
  for (const signal of ['SIGTERM', 'SIGINT']) {
    process.once(signal, () => {
      log.info({ signal }, 'stopping');
      stopping.abort();
    });
  }
  // A pod's name lets a restarted container take up its own Lease at once.
  const identity = process.env.POD_NAME || `${hostname()}_${randomUUID()}`;
  const options: ReplicaOptions = {
    ...policy,
    api,
    log,
    namespace,
    inCluster,
    webhook,
    dial: createDialer(),
    credentials,
    probeIntervalMs: flags.probeInterval,
    stamp: flags.stamp,
    stampRate: flags.stampRate,
    host: inCluster ? everyAddress() : '127.0.0.1',
    healthPort: flags.healthPort,
    election: namespace === undefined ? undefined : { namespace, identity },
  };
  await runReplica(options, stopping.signal);
  await api.close();
}

function webhookOf(flags: Flags): WebhookOptions | undefined {
  const { webhookPort: port, namespace } = flags;
  if (port === undefined) return undefined;
  if (namespace === undefined)
    throw new Error("--webhook-port needs --namespace, where the certificate's Secret is kept");
  return { port, namespace, sidecar: sidecarSettings(flags) };
}

/** `::` takes IPv4 too, but cannot be bound where IPv6 is off. */
function everyAddress(): string {
  return interfaceAddresses().some((address) => address.includes(':')) ? '::' : '0.0.0.0';
}

function domain(text: string): string {
  const name = text.toLowerCase().replace(/^\.|\.$/g, '');
  if (name.split('.').some((label) => namespaceName.safeParse(label).error))
    throw new InvalidArgumentError('Give a DNS name.');
  return name;
}

function interval(text: string): number {
  const ms = parseDuration(text);
  if (!(ms >= 100 && ms <= 86_400_000))
    throw new InvalidArgumentError('Give a duration from 100ms to 24h, such as 10s.');
  return ms;
}
