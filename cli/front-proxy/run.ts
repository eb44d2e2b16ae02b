import type { Command } from 'commander';
import { DEFAULT_DELAY_SECONDS } from '../../core/pod/drain.ts';
import { startFrontProxy } from '../../front/front-proxy.ts';
import { EVERY_ADDRESS } from '../../proxy/listeners/listeners.ts';
import type { ServeFlags } from '../serve/options.ts';
import { duration, host, withProxyFlags } from '../serve/options.ts';
import { runProxy } from '../serve/run.ts';
import type { TableSource } from '../serve/sources.ts';
import type { TlsFlags } from '../serve/tls.ts';
import { followCertificate, withTlsFlags } from '../serve/tls.ts';

export interface FrontProxyFlags extends ServeFlags, TlsFlags {
  drainDelay?: number;
}

/** The flags of the front proxy, wherever its table comes from. */
export function withFrontProxyFlags(command: Command): Command {
  withTlsFlags(command)
    .option('--listen <address>', 'its address (default: all in a pod, else 127.0.0.1 and ::1)', host)
    .option('--prefer <backend>', 'the backend to try first, where a request prefers none')
    .option(
      '--drain-delay <duration>',
      `how long it still takes requests after SIGTERM (default: ${DEFAULT_DELAY_SECONDS}s in a pod, else none)`,
      duration,
    );
  return withProxyFlags(command);
}

export async function runFrontProxy(
  source: TableSource,
  flags: FrontProxyFlags,
  inPod = Boolean(process.env.KUBERNETES_SERVICE_HOST),
): Promise<void> {
  await runProxy(source, flags, async (options) =>
    startFrontProxy({
      ...options,
      host: flags.listen ?? (inPod ? EVERY_ADDRESS : undefined),
      certificate: await followCertificate(flags, options.log),
      drainDelayMs: flags.drainDelay ?? (inPod ? DEFAULT_DELAY_SECONDS * 1000 : 0),
    }),
  );
}
