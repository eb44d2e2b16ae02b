import type { Table } from '../../core/table/table.ts';
import { followCredentials } from '../../core/upstream/credentials-dir.ts';
import { messageOf } from '../../core/util/errors.ts';
import { type FirstRead, fingerprint, follow, keepRead } from '../../core/util/follow.ts';
import { collectWhenQuiet } from '../../core/util/garbage.ts';
import { createLogger, type Logger } from '../../core/util/log.ts';
import { settledWithin } from '../../core/util/wait.ts';
import { DEFAULT_LIMITS } from '../../proxy/limits.ts';
import type { RunningProxy } from '../../proxy/listeners/listeners.ts';
import { loadTracer } from '../../proxy/telemetry/tracing/load.ts';
import type { Tracer } from '../../proxy/telemetry/tracing/tracer.ts';
import type { SidecarOptions } from '../../sidecar/sidecar.ts';
import type { ServeFlags } from './options.ts';
import { type TableSource, tokenFile } from './sources.ts';

const FLUSH_SPANS_MS = 2000;

type Start = (options: SidecarOptions) => Promise<RunningProxy>;

/** Runs a proxy of any role until SIGTERM or SIGINT, loading its table again whenever the source changes. */
export async function runProxy(source: TableSource, flags: ServeFlags, start: Start): Promise<void> {
  const log = createLogger(flags.logLevel);
  const { promise: signalled, resolve } = Promise.withResolvers<string>();
  // Once only: a second signal ends the process at once.
  for (const signal of ['SIGTERM', 'SIGINT']) process.once(signal, resolve);

  const followToken = (path: string | undefined, what: string) =>
    path === undefined ? undefined : keepRead(tokenFile(path), what, log);
  const token = await followToken(flags.tokenFile, 'token');
  const gateToken = await followToken(flags.gateTokenFile, 'gate token');
  const credentials =
    flags.credentialsDir === undefined ? undefined : await followCredentials(flags.credentialsDir, log);
  const first: FirstRead = { since: await fingerprint(source) };
  const table = await source.read().catch((error: unknown) => {
    if (!source.mayStartEmpty) throw error;
    first.problem = messageOf(error);
    log.error({ problem: first.problem }, 'no table yet; refusing requests until there is one');
    return undefined;
  });

  const tracer = await loadTracer(log);
  const { state, port, adminPort, load, stop } = await start({
    table,
    host: flags.listen,
    port: flags.port,
    // The kubelet probes the pod's address, not its loopback.
    adminHost: flags.adminListen ?? (process.env.KUBERNETES_SERVICE_HOST ? undefined : '127.0.0.1'),
    adminPort: flags.adminPort,
    token,
    gateToken,
    credentials,
    allowHosts: flags.allowHost,
    allowOrigins: flags.allowOrigin,
    socket: flags.socket,
    prefer: flags.prefer,
    mesh: flags.mesh,
    limits: {
      bodyBytes: flags.maxBodyBytes,
      answerBytes: flags.maxAnswerBytes,
      heldBytes: flags.maxHeldBytes,
      jsonDepth: flags.maxJsonDepth,
      batchItems: flags.maxBatchItems,
      batchBytes: flags.maxBatchBytes ?? DEFAULT_LIMITS.batchBytes,
      batchTtlMs: flags.batchTtl ?? DEFAULT_LIMITS.batchTtlMs,
    },
    log,
    tracer,
  });
  if (!table) state.metrics.tableRefused();
  log.info({ port, adminPort, ...(table && summary(table)) }, 'listening');
  collectWhenQuiet();

  const unfollow = follow(source, first, {
    changed(next) {
      load(next);
      log.info(summary(next), 'table loaded');
    },
    failed(problem) {
      state.metrics.tableRefused();
      log.error({ problem, revision: state.revision }, 'table refused; keeping the last good one');
    },
  });

  log.info({ signal: await signalled }, 'finishing the running requests');
  unfollow();
  await stop(flags.drainTimeout);
  if (tracer) await flushSpans(tracer, log);
  log.info('stopped');
}

async function flushSpans(tracer: Tracer, log: Logger): Promise<void> {
  if (!(await settledWithin(tracer.shutdown(), FLUSH_SPANS_MS))) log.warn('the last spans were not exported in time');
  // An export cannot be cancelled, and its retries would keep the process alive.
  setTimeout(() => process.exit(), 100).unref();
}

function summary({ revision, models, refusals, unreadable }: Table): object {
  return {
    revision,
    models: models.length,
    refusing: refusals.length > 0 ? refusals.map(({ resource }) => resource) : undefined,
    unreadable,
  };
}
