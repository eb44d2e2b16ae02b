import { LruMap } from 'toad-cache';
import type { Repository } from '../../core/registry/repository.ts';
import { type Authorization, authorize, usable, whyRefused } from './authorize.ts';
import type { Destination } from './connect.ts';
import type { Call, Exchange, Network } from './exchange.ts';
import { isDockerHub, type Logins, secretsOfLogin } from './logins.ts';
import { hostOf, isStream, send, statusError } from './send.ts';

const MAX_AUTHORIZATIONS = 256;

export interface ApiCall extends Pick<Call, 'method' | 'headers' | 'body' | 'signal'> {
  repository: Repository;
  /** What follows `/v2/NAME/`, or a URL that the registry gave. On another origin, that gets no login. */
  path: string | Destination;
  access: 'pull' | 'pull,push';
}

/** Calls a registry's `/v2/` routes, and logs in when it is asked to. */
export class RegistryApi {
  readonly #network: Network;
  readonly #logins: () => Logins | undefined;
  readonly #authorizations = new LruMap<Authorization>(MAX_AUTHORIZATIONS);

  constructor(network: Network, logins: () => Logins | undefined) {
    this.#network = network;
    this.#logins = logins;
  }

  /** Throws if the registry refuses access. Any other status is the caller's to judge. */
  async call({ repository, path, access, ...request }: ApiCall): Promise<Exchange> {
    const { origin, name } = locate(repository);
    const destination =
      typeof path === 'string' ? { url: new URL(`/v2/${name}/${path}`, origin), mayBeLoopback: true } : path;
    const scope = `repository:${name}:${access}`;
    const login = this.#logins()?.(repository);
    const call = { ...request, ...destination, secrets: secretsOfLogin(login) };
    if (destination.url.origin !== origin)
      return send(this.#network, { ...call, label: `its storage at ${hostOf(destination.url)}` });
    const key = JSON.stringify([origin, scope, login]);
    const attempt = (authorization: Authorization | undefined): Promise<Exchange> => {
      const headers = { ...request.headers, ...(authorization && { authorization: authorization.header }) };
      return send(this.#network, { ...call, headers });
    };

    const known = this.#authorizations.get(key);
    let reply = await attempt(known && known.expiresAt > Date.now() ? known : undefined);
    // A host that was redirected to is not the registry, and gets no login by asking for one.
    if (reply.status === 401 && !reply.call.label && !isStream(request.body)) {
      const fresh = await authorize(this.#network, reply, usable(login, reply), scope);
      if (fresh) {
        reply.close();
        this.#authorizations.set(key, fresh);
        reply = await attempt(fresh);
      }
    }
    if (reply.status !== 401 && reply.status !== 403) return reply;
    this.#authorizations.delete(key);
    throw await statusError(reply, reply.call.label ? undefined : whyRefused(usable(login, reply)));
  }
}

/** Docker Hub's API is not at the host in its names. */
export function locate({ origin, path }: Repository): { origin: string; name: string } {
  if (!isDockerHub(new URL(origin).host)) return { origin, name: path };
  return { origin: 'https://registry-1.docker.io', name: path.includes('/') ? path : `library/${path}` };
}
