import type { SecureContext } from 'node:tls';
import type { Command } from 'commander';
import { keepRead } from '../../core/util/follow.ts';
import type { Logger } from '../../core/util/log.ts';
import { certificateFiles } from '../../proxy/listeners/http/tls.ts';

export interface TlsFlags {
  tlsCert?: string;
  tlsKey?: string;
}

export function withTlsFlags(command: Command): Command {
  return command
    .option('--tls-cert <file>', 'with --tls-key, the port takes HTTPS too')
    .option('--tls-key <file>', "the certificate's private key");
}

export async function followCertificate(
  { tlsCert, tlsKey }: TlsFlags,
  log: Logger,
): Promise<(() => SecureContext) | undefined> {
  if (!tlsCert !== !tlsKey) throw new Error('give both --tls-cert and --tls-key, or neither');
  return tlsCert && tlsKey ? keepRead(certificateFiles(tlsCert, tlsKey), 'certificate', log) : undefined;
}
