import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { WEBHOOK_NAME } from './certificates/objects.ts';
import { CertificateReconciler } from './certificates/reconciler.ts';
import type { SidecarSettings } from './inject/settings.ts';
import { LeaderElection, type LeaseTiming } from './kube/leader-election.ts';
import { type Operator, type OperatorOptions, startOperator } from './operator.ts';
import { replicaMetrics } from './telemetry/metrics.ts';
import { startHealthServer } from './telemetry/server.ts';
import { WebhookCache } from './webhook/cache.ts';
import { startWebhookServer } from './webhook/server.ts';

/** A Service goes on sending to a pod for a moment after it is told to stop. */
const DRAIN_MS = 5000;

export interface ReplicaOptions extends OperatorOptions {
  /** The address of both listeners. */
  host: string;
  healthPort?: number | undefined;
  /** Without it, this process takes itself for the only one. */
  election?: { namespace: string; identity: string; timing?: LeaseTiming } | undefined;
  webhook?: WebhookOptions | undefined;
}

export interface WebhookOptions {
  port: number;
  namespace: string;
  sidecar: SidecarSettings;
  /** Default: the name of the chart's Service. */
  dnsName?: string;
  drainMs?: number;
}

/**
 * Runs one operator process until the signal aborts. Every replica serves the webhook; the holder of the Lease also
 * reconciles. Throws on losing the Lease, and the process must then exit: that is the surest way to stop writing.
 */
export async function runReplica(options: ReplicaOptions, signal: AbortSignal): Promise<void> {
  const { api, log, host, healthPort } = options;
  const webhook = options.webhook && (await startWebhook(options, options.webhook));
  const isReady = () => !signal.aborted && (webhook?.isReady() ?? true);
  let leader: Operator | undefined;
  const metrics = () =>
    replicaMetrics(leader !== undefined, webhook?.reviews, webhook?.certificates.expires) + (leader?.metrics() ?? '');
  const health =
    healthPort === undefined ? undefined : await startHealthServer({ host, port: healthPort }, isReady, metrics);
  if (health || webhook) log.info({ healthPort: health?.port, webhookPort: webhook?.port }, 'listening');

  const election = options.election && new LeaderElection({ api, log, ...options.election });
  try {
    if (!election || (await election.acquire(signal))) {
      if (election) log.info({ identity: options.election?.identity }, 'leading');
      webhook?.certificates.lead();
      const operator = await startOperator(options);
      leader = operator;
      const stopWriting = () => {
        leader = undefined;
        return Promise.all([operator.stop(), webhook?.certificates.resign()]);
      };
      // The Lease is renewed until the last write has ended, or another replica could start while one is under way.
      const drained = new AbortController();
      const draining = (signal.aborted ? Promise.resolve() : once(signal, 'abort'))
        .then(stopWriting)
        .finally(() => drained.abort());
      await Promise.all([draining, election?.hold(drained.signal)]).catch((error: unknown) => {
        void stopWriting();
        throw error;
      });
      await election?.release();
    }
    await webhook?.drain();
  } finally {
    health?.close();
    await webhook?.close();
  }
}

async function startWebhook({ api, log, host }: ReplicaOptions, options: WebhookOptions) {
  const { namespace, dnsName = `${WEBHOOK_NAME}.${namespace}.svc`, drainMs = DRAIN_MS } = options;
  const cache = new WebhookCache();
  const policy = { ...options, surroundings: (name: string) => cache.surroundings(name) };
  const server = await startWebhookServer({ host, port: options.port }, policy, log);
  const certificates = new CertificateReconciler({ api, log, namespace, dnsName, present: server.present });
  const closing = new AbortController();
  const watching = Promise.all([certificates.watch(closing.signal), cache.watch({ api, log, signal: closing.signal })]);
  return {
    port: server.port,
    reviews: server.reviews,
    certificates,
    isReady: () => certificates.ready && cache.ready,
    async drain(): Promise<void> {
      server.drain();
      await sleep(drainMs);
    },
    async close(): Promise<void> {
      closing.abort();
      await Promise.all([watching, certificates.resign(), server.close()]);
    },
  };
}
