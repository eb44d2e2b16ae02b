// Whether a gate's pod should get traffic. A rollout stops at a pod that never should.
import { GATE_LABEL } from '../core/table/gate.ts';
import type { Backend } from '../core/table/table.ts';
import { runtimeDrift } from '../core/upstream/pin.ts';
import type { Logger } from '../core/util/log.ts';

export interface ReadinessSources {
  version(): Promise<string>;
  /** Undefined while there is no table. A table has no backend if the pod's label names none. */
  backends(): Backend[] | undefined;
  delivered(): boolean;
  log: Logger;
}

/** Returns a function that gives `ok`, or a word for why not. */
export function createReadiness({ version, backends, delivered, log }: ReadinessSources): () => Promise<string> {
  /** A server that has passed stays Ready: one wrong edit of a resource must not take every replica out at once. */
  let passed: string | undefined;
  let said: string | undefined;

  function refuse(status: string, why: string): string {
    if (why !== said) log.warn({ status }, `not ready: ${why}`);
    said = why;
    return status;
  }

  return async () => {
    const runtime = await version().catch(() => undefined);
    if (runtime === undefined) return 'no_ollama';
    if (runtime === passed) return 'ok';
    const known = backends();
    if (!known) return 'delivering';
    const [backend] = known;
    if (!backend) return refuse('no_backend', `the label ${GATE_LABEL} names no valid InferenceBackend`);
    const drift = runtimeDrift(runtime, backend.runtimeVersion);
    if (drift) return refuse('runtime_mismatch', `${drift.message}; change the image or runtimeVersion`);
    if (!delivered()) return 'delivering';
    passed = runtime;
    return 'ok';
  };
}
