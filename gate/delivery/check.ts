// Ollama's protocol for delivered models: a request waits for a repair or a change of version, and does not fail.
import type { Backend, Target } from '../../core/table/table.ts';
import { isUpstreamError, UpstreamError } from '../../core/upstream/error.ts';
import type { PinCheck, Protocol, Purpose, Session } from '../../proxy/protocols/protocol.ts';
import { whileConnected } from '../store/check.ts';
import type { DeliveredModel } from './delivered-model.ts';
import type { Delivery } from './delivery.ts';

export function withDelivery(ollama: Protocol, delivery: Pick<Delivery, 'of' | 'lockOf'>): Protocol {
  return { ...ollama, open: (dial, address) => wrap(ollama.open(dial, address), delivery) };
}

/** It has no `recall`: every request takes the lock. */
function wrap(inner: Session, delivery: Pick<Delivery, 'of' | 'lockOf'>): Session {
  /** Under which name the attempt's model was found, and what lets that name change again. */
  let found: { target: Target; leave(): void } | undefined;

  function release(): void {
    found?.leave();
    found = undefined;
  }

  async function check(target: Target, backend: Backend, leave: () => void): Promise<PinCheck | UpstreamError> {
    found = { target, leave };
    try {
      return await inner.verify(target, backend);
    } catch (error) {
      release();
      if (isUpstreamError(error, 'drift')) return error;
      throw error;
    }
  }

  async function underTag(target: Target, backend: Backend, brief: boolean) {
    const lock = delivery.lockOf(target.model);
    for (;;) {
      const leave = lock.enter(brief);
      if (leave) return check(target, backend, leave);
      await whileConnected(lock.change, inner);
    }
  }

  /**
   * A sidecar's table and the gate's change at different moments, and a version that both accept can still answer.
   * Other callers may be reading the digest from the list of models, so they get only what that list shows.
   */
  async function underSecondName(
    { reconciler }: DeliveredModel,
    target: Target,
    backend: Backend,
    { accepted }: Purpose,
  ) {
    for (const { name, digest } of reconciler.state.servable(target.digests, accepted)) {
      reconciler.versionUsers += 1;
      const version = { ...target, model: name, digests: [digest] };
      const result = await check(version, backend, () => reconciler.versionUsers--);
      if (!(result instanceof UpstreamError)) return result;
    }
    return undefined;
  }

  async function before(target: Target, backend: Backend, purpose: Purpose): Promise<PinCheck> {
    for (let repaired = false; ; repaired = true) {
      const model = delivery.of(target.model);
      const own = model?.reconciler.state.yielding && (await underSecondName(model, target, backend, purpose));
      if (own) return own;
      const tag = await underTag(target, backend, !purpose.forCall);
      const drifted = tag instanceof UpstreamError;
      if (!drifted && (!purpose.accepted || purpose.accepted.includes(tag.digest ?? ''))) return tag;
      release();
      const due = drifted && !repaired && !model?.reconciler.state.yielding;
      const repair = due ? model?.repair(Boolean(purpose.forCall)) : undefined;
      const version = model && (await underSecondName(model, target, backend, purpose));
      if (version) return version;
      // Admission refuses it, and says that the sidecar's table is the cause.
      if (!drifted) return tag;
      if (!repair) throw new UpstreamError('drift', `${tag.message}${model ? explain(model) : ''}`);
      await whileConnected(repair, inner);
    }
  }

  return {
    transport: inner.transport,
    verify(target, backend, since, purpose = {}) {
      if (since) return inner.verify(found?.target ?? target, backend, since);
      release();
      return before(target, backend, purpose);
    },
    release,
    call: (call) => inner.call(call),
    ping: () => inner.ping(),
    render: inner.render?.bind(inner),
    describe: inner.describe?.bind(inner),
    inventory: inner.inventory?.bind(inner),
  };
}

function explain(model: DeliveredModel): string {
  const { state, error, bytesDone, bytesTotal } = model.reports()[0] ?? {};
  if (state === 'Failed') return `, and its delivery has failed (${error?.reason})`;
  return bytesTotal ? `, and is being downloaded (${Math.floor((100 * (bytesDone ?? 0)) / bytesTotal)}%)` : '';
}
