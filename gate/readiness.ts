// Whether a gate's pod should get traffic. A rollout stops at a pod that never should.

import { GATE_LABEL } from '../core/table/gate.ts';
import { runtimeDrift, serverName } from '../core/upstream/pin.ts';
import { type AdminRoutes, sendJson } from '../proxy/listeners/http/admin.ts';
import type { ProxyState } from '../proxy/pipeline/context.ts';
import { describeStuck } from '../proxy/runners/recoveries.ts';
import type { GatedServer } from './server.ts';

export function serverReadiness(state: ProxyState, server: GatedServer): AdminRoutes[string] {
  /** A server that has passed stays Ready: one wrong edit of a resource must not take every replica out at once. */
  let passed: string | undefined;
  let said: string | undefined;

  function refuse(status: string, why: string): string {
    if (why !== said) state.log.warn({ status }, `not ready: ${why}`);
    said = why;
    return status;
  }

  /** `ok`, or a word for why not. */
  async function check(): Promise<string> {
    const runtime = await server.version().catch(() => undefined);
    if (runtime === undefined) return server.name === 'Ollama' ? 'no_ollama' : 'no_server';
    const [stuck] = state.runners.recoveries.stuck;
    if (stuck) return refuse('runner_stuck', describeStuck(stuck));
    if (runtime === passed) return 'ok';
    if (!state.loaded) return 'delivering';
    const [backend] = Object.values(state.loaded.spec.backends);
    if (!backend) return refuse('no_backend', `the label ${GATE_LABEL} names no valid InferenceBackend`);
    if (serverName(backend.protocol) !== server.name) {
      return refuse('wrong_protocol', `the server is ${server.name}, but its backend has protocol ${backend.protocol}`);
    }
    const drift = runtimeDrift(runtime, backend.runtimeVersion, backend.protocol);
    if (drift) return refuse('runtime_mismatch', `${drift.message}; change the image or runtimeVersion`);
    if (!server.settled) return 'delivering';
    passed = runtime;
    return 'ok';
  }

  return async (response) => {
    const status = await check();
    sendJson(response, status === 'ok' ? 200 : 503, { status });
  };
}
