import { existsSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import type { Command } from 'commander';
import { codeOf, messageOf } from '../core/util/errors.ts';
import type { Followed } from '../core/util/follow.ts';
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

/** Reads the file of --registry-proxy-auth, if there is one, in the caller's way: once, or at each change. */
export async function readProxyLogin<T>(
  { registryProxy, registryProxyAuth: path }: RegistryFlags,
  read: (file: Followed<string>) => Promise<T>,
): Promise<T | undefined> {
  if (path === undefined) return undefined;
  if (!registryProxy) throw new Error('--registry-proxy-auth is the login of a proxy: give --registry-proxy too');
  return read(proxyLoginFile(path)).catch((error: unknown) => {
    throw codeOf(error) ? new Error(`cannot read --registry-proxy-auth ${path} (${codeOf(error)})`) : error;
  });
}

/** For a command that runs once, and so reads the logins once. */
export async function registryFrom(flags: RegistryFlags): Promise<RegistryClient> {
  const { registryAuth, registryProxy } = flags;
  const proxyLogin = await readProxyLogin(flags, (file) => file.read());
  const logins = registryAuth === undefined ? await dockerLogins() : await readLogins(registryAuth);
  return new RegistryClient({ logins: () => logins, proxy: registryProxy, proxyLogin: () => proxyLogin });
}

async function readLogins(path: string): Promise<Logins> {
  try {
    return await loginsFile(path).read();
  } catch (error) {
    throw codeOf(error) ? new Error(`cannot read the registry logins in ${path} (${codeOf(error)})`) : error;
  }
}

/** Nobody asked for this file, so a fault in it matters only once a registry wants a login. */
async function dockerLogins(): Promise<Logins | undefined> {
  const path = join(process.env.DOCKER_CONFIG || join(homedir(), '.docker'), 'config.json');
  if (!existsSync(path)) return undefined;
  return readLogins(path).catch((error: unknown) => () => ({ problem: messageOf(error) }));
}
