import { hostAndPort } from '../../core/upstream/dialer.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import type { Work } from '../queue/next.ts';
import type { Props } from './api.ts';
import { OWN_ADDRESS, readProps, StatusError } from './api.ts';
import type { Instance, Start } from './instance.ts';
import type { Launcher, LauncherOptions } from './launcher.ts';
import { startOn } from './launcher.ts';
import { Place } from './place.ts';

const A_ROUTER =
  'llama-server is a router, so the gate needs --store (in a pod, the annotation modelpin.dev/gate-store)';

/** One process with one model, which every name means. */
export class Single implements Launcher {
  readonly places: [Place];
  readonly pollMs = 250;
  readonly #options: LauncherOptions;

  constructor(options: LauncherOptions) {
    this.#options = options;
    this.places = [new Place(OWN_ADDRESS, options.facts)];
  }

  placeOf(): Place {
    return this.places[0];
  }

  survey(client: HttpClient): Promise<Instance> {
    return this.reach(client);
  }

  async reach(client: HttpClient): Promise<Instance> {
    const options = this.#options;
    const describe = ({ role }: Props): Start => {
      if (role === 'router') throw new UpstreamError('error', A_ROUTER);
      const start = startOn(hostAndPort(options.client.url).port, options);
      return { ...start, args: options.args ?? start.args };
    };
    try {
      return await this.placeOf().look(client, describe);
    } catch (error) {
      if (error instanceof StatusError) this.placeOf().heard();
      throw error;
    }
  }

  recheck(client: HttpClient): Promise<Props> {
    return readProps(client);
  }

  sharing(_next: Work, running: readonly Work[]): readonly Work[] {
    return running;
  }
}
