import { readLoaded } from '../core/upstream/ollama-api.ts';
import { RequestSignal } from '../core/util/abort.ts';
import { verifyUnlessGate } from '../router/gate-client.ts';
import type { RouterChecks } from '../router/router.ts';
import { asCaller } from './forwarded.ts';
import { atGate, requireGate } from './gates.ts';

const checkRuntime = verifyUnlessGate(0);

export const GATE_CHECKS: RouterChecks = {
  verifier: () => (session, target) =>
    requireGate(session)?.then(() => checkRuntime(session, target)) ?? checkRuntime(session, target),

  /** A gate shows its loaded models only to callers, so the question is asked in the name of the one that waits. */
  async isLoaded(endpoint, context) {
    // A signature holds for no other call than its own.
    if (context.options.forwarded?.query) return true;
    const request = asCaller(context, { method: 'GET', path: '/api/ps' });
    const loaded = await atGate(endpoint, new RequestSignal(), (gate) =>
      readLoaded({ send: () => gate.send(request), close: (reason) => gate.close(reason) }),
    );
    return loaded.some((row) => endpoint.target.matches(row));
  },
};
