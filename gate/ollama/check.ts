// The gate's check of a pin. It finds the name under which the pinned version answers, and keeps that from changing.

import type { Backend, Target } from '../../core/table/table.ts';
import { isUpstreamError, UpstreamError } from '../../core/upstream/error.ts';
import { ProxyError } from '../../proxy/errors.ts';
import { type Verified, verifyListed } from '../../proxy/pipeline/pinned-connection.ts';
import type { Session } from '../../proxy/protocols/protocol.ts';
import type { RouteTarget } from '../../proxy/routing/route-target.ts';
import type { DeliveredModel } from '../delivery/delivered-model.ts';
import type { Delivery } from '../delivery/delivery.ts';
import { explainDelivery } from '../delivery/options.ts';
import type { Accepted, Purpose } from '../server.ts';
import { Checker, NotReady } from '../server.ts';
import { StoreCheck } from '../store/check.ts';
import type { StoreFaults } from '../store/faults.ts';

export interface PinSources {
  delivery: Pick<Delivery, 'of' | 'lockOf'>;
  /** Undefined with no store. */
  faults: StoreFaults | undefined;
}

export class PinChecker extends Checker {
  readonly #delivery: PinSources['delivery'];
  readonly #store: StoreCheck | undefined;
  readonly #accepted: Accepted;
  readonly #purpose: Purpose;
  #repaired = false;

  constructor({ delivery, faults }: PinSources, accepted: Accepted, purpose: Purpose) {
    super();
    this.#delivery = delivery;
    this.#store = faults && new StoreCheck(faults);
    this.#accepted = accepted;
    this.#purpose = purpose;
  }

  isBlocked({ spec }: RouteTarget): boolean {
    const moves = this.#purpose === 'prompt' && this.#delivery.lockOf(spec.model).change !== undefined;
    return this.waits || moves || Boolean(this.#store?.isHashing(spec));
  }

  protected async check(session: Session, { spec, backend }: RouteTarget): Promise<Verified> {
    const model = this.#delivery.of(spec.model);
    const yielding = model?.reconciler.state.yielding;
    const own = yielding && (await this.#underSecondName(model, session, spec, backend));
    if (own) return own;

    const lock = this.#delivery.lockOf(spec.model);
    const leave = lock.enter(this.#purpose !== 'prompt');
    if (!leave) throw new NotReady(Promise.resolve(lock.change));
    const tag = await this.#checkName(session, spec, backend, leave);
    const drifted = tag instanceof UpstreamError;
    if (!drifted && (!this.#accepted || this.#accepted.includes(tag.check.digest ?? ''))) return tag;
    if (!drifted) tag.release?.();
    const repair = drifted && !this.#repaired && !yielding ? model?.repair() : undefined;
    const version = model && (await this.#underSecondName(model, session, spec, backend));
    if (version) return version;
    if (!drifted) {
      if (this.#purpose !== 'prompt') return { check: tag.check, confirm: tag.confirm };
      throw new ProxyError(
        'pin_mismatch',
        `the server has ${tag.check.digest}, which the sidecar's table does not accept`,
      );
    }
    if (!repair) throw new UpstreamError('drift', `${tag.message}${explainDelivery(model?.reports()[0])}`);
    this.#repaired = true;
    throw new NotReady(repair);
  }

  /**
   * A sidecar's table and the gate's change at different moments, and a version that both accept can still answer.
   * Other callers may be reading the digest from the list of models, so they get only what that list shows.
   */
  async #underSecondName({ reconciler }: DeliveredModel, session: Session, spec: Target, backend: Backend) {
    for (const { name, digest } of reconciler.state.servable(spec.digests, this.#accepted)) {
      reconciler.versionUsers += 1;
      const version = { ...spec, model: name, digests: [digest] };
      const result = await this.#checkName(session, version, backend, () => reconciler.versionUsers--);
      if (!(result instanceof UpstreamError)) return result;
    }
    return undefined;
  }

  /** Drift is returned, and not thrown. `leave` is called when the name may change again. */
  async #checkName(
    session: Session,
    spec: Target,
    backend: Backend,
    leave: () => void,
  ): Promise<Verified | UpstreamError> {
    try {
      const store = spec.digests ? this.#store : undefined;
      const { check, confirm, release } = await (store?.verify(session, spec, backend) ??
        verifyListed(session, { spec, backend }));
      const releaseBoth = (): void => {
        release?.();
        leave();
      };
      return { check, confirm, release: releaseBoth };
    } catch (error) {
      leave();
      if (isUpstreamError(error, 'drift')) return error;
      throw error;
    }
  }
}
