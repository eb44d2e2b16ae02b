import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Command } from 'commander';
import { messageOf } from '../core/util/errors.ts';
import { type Followed, keepRead } from '../core/util/follow.ts';
import type { Logger } from '../core/util/log.ts';
import type { HubOptions } from '../delivery/hub/api.ts';
import { RegistryClient } from '../delivery/registry/client.ts';
import { type Logins, loginsFile } from '../delivery/registry/logins.ts';
import { proxyLoginFile } from '../delivery/registry/proxy.ts';

export interface RegistryFlags {
  registryAuth?: string | undefined;
  registryProxy?: string | undefined;
  registryProxyAuth?: string | undefined;
}

export function withRegistryFlags(command: Command): Command {
  command.option(
    '--registry-auth <file>',
    "a Docker config with registry logins (default: Docker's own, if there is one)",
  );
  return withRegistryProxyFlags(command);
}

export function withRegistryProxyFlags(command: Command): Command {
  return command
    .option('--registry-proxy <url>', 'an HTTP proxy for registry traffic; HTTPS_PROXY is not read')
    .option('--registry-proxy-auth <file>', "holds that proxy's login, as USER:PASSWORD");
}

/** For a command that runs once, and so reads the logins once. */
export async function registryFrom(flags: RegistryFlags): Promise<RegistryClient> {
  const { registryAuth, registryProxy } = flags;
  const proxyLogin = await proxyLoginOf(flags)?.read();
  const logins = await (registryAuth === undefined ? dockerLogins() : loginsFile(registryAuth).read());
  return new RegistryClient({
    logins: () => logins,
    proxy: registryProxy,
    proxyLogin: () => proxyLogin,
    hub: hubOptions(),
  });
}

/** For a gate, which reads the logins again whenever they change, and never takes Docker's own. */
export async function followRegistry(flags: RegistryFlags, log: Logger): Promise<RegistryClient> {
  const { registryAuth, registryProxy } = flags;
  const proxyLogin = proxyLoginOf(flags);
  return new RegistryClient({
    logins: registryAuth ? await keepRead(loginsFile(registryAuth), 'registry logins', log) : undefined,
    proxy: registryProxy,
    proxyLogin: proxyLogin && (await keepRead(proxyLogin, 'proxy login', log)),
    hub: hubOptions(),
  });
}

function hubOptions(): HubOptions {
  return { endpoint: process.env.HF_ENDPOINT, token: process.env.HF_TOKEN };
}

function proxyLoginOf({ registryProxy, registryProxyAuth }: RegistryFlags): Followed<string> | undefined {
  if (registryProxyAuth === undefined) return undefined;
  if (!registryProxy) throw new Error('--registry-proxy-auth is the login of a proxy: give --registry-proxy too');
  return proxyLoginFile(registryProxyAuth);
}

/** Nobody asked for this file, so a fault in it matters only once a registry wants a login. */
async function dockerLogins(): Promise<Logins | undefined> {
  const path = join(process.env.DOCKER_CONFIG || join(homedir(), '.docker'), 'config.json');
  if (!existsSync(path)) return undefined;
  const { read } = loginsFile(path);
  return read().catch((error: unknown) => () => ({ problem: messageOf(error) }));
}
