// Requests to Hugging Face's hub, under the rules for registries. `@huggingface/hub` would need a `fetch` built on
// `send` to obey those, and would then save only three URLs.
import { HUB_ORIGIN } from '../../core/registry/repository.ts';
import { isThisMachine } from '../../core/upstream/address-guard.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { DeliveryError } from '../error.ts';
import { usable } from '../registry/authorize.ts';
import type { Destination } from '../registry/connect.ts';
import type { Exchange, Network } from '../registry/exchange.ts';
import { isToken, type Login, type Logins, passwordOf, secretsOfLogin } from '../registry/logins.ts';
import { hostOf, send, statusError } from '../registry/send.ts';

export const TOKEN_ADVICE = 'set HF_TOKEN, or give huggingface.co a registry login';

export interface HubOptions {
  /** As HF_ENDPOINT: where the hub, or a mirror of it, is. */
  endpoint?: string | undefined;
  /** As HF_TOKEN. It wins over the login of huggingface.co. */
  token?: string | undefined;
}

export class HubApi {
  readonly #network: Network;
  readonly #logins: () => Logins | undefined;
  readonly #options: HubOptions;

  constructor(network: Network, logins: () => Logins | undefined, options: HubOptions) {
    this.#network = network;
    this.#logins = logins;
    this.#options = options;
  }

  /** `route` has no slash in front. A bad endpoint fails only here, so that it stops nobody who does not use the hub. */
  at(route: string): Destination {
    const url = URL.parse(`${(this.#options.endpoint?.trim() || HUB_ORIGIN).replace(/\/+$/, '')}/`);
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password || url.search || url.hash) {
      throw new DeliveryError('SourceError', 'HF_ENDPOINT must be http(s)://HOST[:PORT][/PATH], with no login');
    }
    return { url: new URL(url.href + route), mayBeLoopback: true };
  }

  /** `path` is the ORG/REPO that it is about. Throws if the hub refuses access. Any other status is the caller's to judge. */
  async get(path: string, to: Destination, signal: AbortSignal, headers = {}): Promise<Exchange> {
    const endpoint = this.at('').url;
    const login = this.#login(path, endpoint);
    const token = login.registryToken ?? passwordOf(login);
    const isHub = to.url.origin === endpoint.origin;
    const reply = await send(this.#network, {
      ...to,
      method: 'GET',
      // With no challenge first: the hub counts requests by their token, and hides a gated file's hash from others.
      headers: { ...headers, ...(isHub && isToken(token) && { authorization: `Bearer ${token}` }) },
      label: isHub ? undefined : `sent on to ${hostOf(to.url)}`,
      secrets: secretsOfLogin(login),
      signal,
    });
    if (reply.status !== 401 && reply.status !== 403) return reply;
    const cause = isToken(token)
      ? 'its token is wrong, or does not allow this'
      : (login.problem ?? 'its login has no token as its password');
    throw await statusError(reply, reply.call.label ? undefined : cause);
  }

  #login(path: string, url: URL): Login {
    const token = this.#options.token?.trim();
    if (token) return isToken(token) ? { registryToken: token } : { problem: 'HF_TOKEN is not one word of ASCII' };
    const login = this.#logins()?.({ name: path, origin: HUB_ORIGIN, path });
    if (!login) return { problem: `check the name; if it is private or gated, ${TOKEN_ADVICE}` };
    return usable(login, { call: { url }, onLoopback: isThisMachine(hostAndPort(url.href).host) });
  }
}
