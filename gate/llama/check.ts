import { hash } from 'node:crypto';
import type { Target } from '../../core/table/table.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { LLAMA_SERVER, runtimeDrift } from '../../core/upstream/pin.ts';
import type { Verified } from '../../proxy/pipeline/pinned-connection.ts';
import type { PinCheck, Session } from '../../proxy/protocols/protocol.ts';
import type { RouteTarget } from '../../proxy/routing/route-target.ts';
import type { Accepted, Purpose } from '../server.ts';
import { Checker, NotReady } from '../server.ts';
import { versionOf } from './api.ts';
import type { ChildUse, ChildWatch } from './frozen.ts';
import type { Hold, Host } from './host.ts';
import { driftOf, modelOf } from './host.ts';
import type { ServedModel } from './served-model.ts';
import { listingOf } from './served-model.ts';
import { LlamaSession } from './session.ts';

/** An overwritten file changes the very next token, so a long answer is not left to run to its end. */
const WATCH_MS = 250;

/** The checks of one request before llama-server. */
export class LlamaChecker extends Checker {
  readonly #host: Host;
  readonly #children: ChildWatch;
  readonly #accepted: Accepted;
  readonly #purpose: Purpose;

  constructor(host: Host, children: ChildWatch, accepted: Accepted, purpose: Purpose) {
    super();
    this.#host = host;
    this.#children = children;
    this.#accepted = accepted;
    this.#purpose = purpose;
  }

  isBlocked({ spec }: RouteTarget): boolean {
    return this.waits || (this.#purpose === 'prompt' && this.#host.isBlocked(spec));
  }

  protected async check(session: Session, { spec, backend }: RouteTarget): Promise<Verified> {
    if (!(session instanceof LlamaSession)) throw new Error('the session is not with llama-server');
    const [host, accepted] = [this.#host, this.#accepted];
    const hold = this.#purpose === 'question' ? undefined : await this.#take(session, spec);
    const watch = hold && setInterval(() => endIfChanged(hold, session), WATCH_MS).unref();
    const release = (): void => {
      clearInterval(watch);
      hold?.release?.();
    };
    try {
      const runtime = hold ? versionOf(hold.instance.props) : await host.version();
      const drift = runtimeDrift(runtime, backend.runtimeVersion, backend.protocol);
      if (drift) throw new UpstreamError('drift', drift.message);
      const model = hold?.model ?? modelOf(host.standing(spec, accepted), spec);
      Object.assign(session, { hold, model, backend });
      return { check: checkOf(spec.model, model, runtime), confirm: async () => hold?.confirm(), release };
    } catch (error) {
      release();
      throw error;
    }
  }

  async #take({ transport }: LlamaSession, target: Target): Promise<Hold> {
    const unloading = this.#children.unloading(target);
    if (unloading) throw new NotReady(unloading);
    const use: ChildUse = { target, transport };
    const unwatch = this.#children.watch(use);
    try {
      const hold = await this.#host.take(transport, target, this.#accepted, this.#purpose === 'control');
      use.child = hold.instance.address.model;
      const release = (): void => {
        unwatch();
        hold.release?.();
      };
      return { ...hold, release };
    } catch (error) {
      unwatch();
      throw error;
    }
  }
}

function endIfChanged({ instance, model }: Hold, { transport }: LlamaSession): void {
  const drift = driftOf(instance, model);
  if (drift) transport.close(drift);
}

function checkOf(name: string, model: ServedModel, runtime: string): PinCheck {
  const { lock, header, capabilities, window, template } = model;
  const { vocabulary, architecture } = header ?? {};
  return {
    model: name,
    digest: lock?.digest ?? null,
    verified: 'weights',
    runtime,
    refusesOverflow: true,
    listing: listingOf(name, model),
    template: hash('sha256', template),
    capacity: {
      refusesOverflow: true,
      runtime: LLAMA_SERVER,
      capabilities,
      trainedTokens: window,
      vocabulary,
      architecture,
    },
  };
}
