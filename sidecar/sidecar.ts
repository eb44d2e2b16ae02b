// The proxy beside an app: it chooses among backends, and fails over between them.

import type { MeshName } from '../core/table/mesh.ts';
import { createDialer } from '../core/upstream/dialer.ts';
import { type Network, SYSTEM_DNS } from '../core/upstream/network.ts';
import { jsonLines } from '../proxy/dialects/json-lines.ts';
import { checkBrowsers, isLoopbackOnly, requireToken } from '../proxy/listeners/http/access.ts';
import { adminRoutes, createAdmin } from '../proxy/listeners/http/admin.ts';
import { createApp } from '../proxy/listeners/http/app.ts';
import { Listeners, type ProxyOptions, type RunningProxy } from '../proxy/listeners/listeners.ts';
import { serveLines } from '../proxy/listeners/socket/connection.ts';
import { SocketListener } from '../proxy/listeners/socket/listener.ts';
import { SharedState } from '../proxy/pipeline/state.ts';
import { httpApis } from '../proxy/services/apis.ts';
import { Router } from '../router/router.ts';
import { serverChecks } from './checks.ts';
import { listRoutes } from './lists/routes.ts';

export interface SidecarOptions extends ProxyOptions, Partial<Omit<Network, 'dial'>> {
  /** Also serves JSON lines on this Unix socket. */
  socket?: string | undefined;
  token?: (() => string) | undefined;
  /** The service mesh that this pod's requests go through. */
  mesh?: MeshName | undefined;
}

export async function startSidecar(options: SidecarOptions): Promise<RunningProxy> {
  const { host, token, socket, credentials, gateToken, dns = SYSTEM_DNS } = options;
  if (!isLoopbackOnly(host) && !token) throw new Error(`--listen ${host} lets others in, so it needs --token-file`);

  const listeners = new Listeners();
  const dial = createDialer({ listeners: listeners.addresses, socket, resolve: dns.addresses });
  const router = new Router({ dial, dns, credentials, gateToken }, serverChecks(options.mesh));
  const state = new SharedState('sidecar', router, options);
  if (options.table) state.load(options.table);

  const middlewares = [checkBrowsers(options), ...(token ? [requireToken(token)] : [])];
  const running = await listeners.open(state, options, {
    app: await createApp(state, httpApis(state, listRoutes(router, state.modelInfo)), middlewares),
    admin: createAdmin(adminRoutes(state)),
    socket: socket === undefined ? undefined : new SocketListener(socket, (each) => serveLines(each, state, jsonLines)),
  });
  return { ...running, load: (table) => state.load(table) };
}
