// One address for every gated model. It routes as a sidecar does, and shows each caller's own credential to the gates.
import type { SecureContext } from 'node:tls';
import type { Table } from '../core/table/table.ts';
import { createDialer } from '../core/upstream/dialer.ts';
import type { Dns } from '../core/upstream/network.ts';
import { SYSTEM_DNS } from '../core/upstream/network.ts';
import { checkBrowsers } from '../proxy/listeners/http/access.ts';
import { adminRoutes, createAdmin } from '../proxy/listeners/http/admin.ts';
import { createApp } from '../proxy/listeners/http/app.ts';
import { Connections } from '../proxy/listeners/http/connections.ts';
import { acceptTls } from '../proxy/listeners/http/tls.ts';
import type { ProxyOptions, RunningProxy } from '../proxy/listeners/listeners.ts';
import { Listeners } from '../proxy/listeners/listeners.ts';
import type { ProxyState } from '../proxy/pipeline/context.ts';
import { SharedState } from '../proxy/pipeline/state.ts';
import { Router } from '../router/router.ts';
import { admitCallers } from './caller.ts';
import { GATE_CHECKS } from './checks.ts';
import { FrontDrain } from './drain.ts';
import { hideNames } from './hide-names.ts';
import { Logins } from './logins.ts';
import { frontApis } from './routes/index.ts';
import { gatedPart } from './table.ts';

const MAX_CONNECTIONS = { app: 8192, admin: 256 };

export interface FrontProxyOptions extends ProxyOptions {
  dns?: Dns | undefined;
  certificate?: (() => SecureContext) | undefined;
  /** For how long it still takes requests after `stop`, while whatever sends them learns that it is going. */
  drainDelayMs?: number | undefined;
}

export async function startFrontProxy(options: FrontProxyOptions): Promise<RunningProxy> {
  const { certificate, drainDelayMs = 0, dns = SYSTEM_DNS } = options;
  const listeners = new Listeners();
  const dial = createDialer({ listeners: listeners.addresses, resolve: dns.addresses });
  const router = new Router({ dial, dns }, GATE_CHECKS);
  const state: ProxyState = new SharedState('front proxy', router, options);
  const load = (table: Table): void => state.load(gatedPart(table));
  if (options.table) load(options.table);

  const [connections, drain] = [new Connections(MAX_CONNECTIONS.app), new FrontDrain()];
  const middlewares = [
    drain.middleware,
    checkBrowsers(options),
    admitCallers(new Logins(router), connections),
    hideNames,
  ];
  const running = await listeners.open(state, options, {
    app: await createApp(state, frontApis(state, router), middlewares),
    admin: createAdmin(drain.withReadiness(adminRoutes(state))),
    prepare: {
      app(listener) {
        if (certificate) acceptTls(listener, certificate);
        connections.watch(listener);
      },
      admin: (listener) => new Connections(MAX_CONNECTIONS.admin).watch(listener),
    },
  });
  return { ...running, load, stop: (graceMs) => drain.run(drainDelayMs).then(() => running.stop(graceMs)) };
}
