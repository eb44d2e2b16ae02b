import type { Tls } from '../table/access.ts';
import type { Backend } from '../table/table.ts';
import { Credential, type Credentials } from './credential.ts';

/** What it takes to call a backend's servers, besides their addresses. */
export interface Access {
  tls?: Tls | undefined;
  credential?: Credential | undefined;
  /** The pod's own token, for a server that has shown itself to be a gate. */
  gateToken?: (() => string | undefined) | undefined;
}

/** `id` is the backend's `namespace/name`, which alone decides whose credential it gets. */
export function accessTo(id: string, { auth, tls }: Pick<Backend, 'auth' | 'tls'>, credentials?: Credentials): Access {
  return { tls, credential: auth && new Credential(id, auth.type, credentials) };
}

/** Changes with anything that a connection depends on, so that none outlives the CA that it was trusted by. */
export function upstreamKey(id: string, { protocol, address, auth, tls, gate }: Backend): string {
  return JSON.stringify([id, protocol, address, auth, tls, gate]);
}
