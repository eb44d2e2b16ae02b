// Answers a registry's 401, by Docker's token protocol or with a basic login.
import { parseObject } from '../../core/util/json.ts';
import { type Challenge, parseChallenges } from './challenge.ts';
import type { Call, Exchange, Network } from './exchange.ts';
import { isToken, type Login } from './logins.ts';
import { destinationOf, hostOf, send, statusError } from './send.ts';

const MAX_TOKEN_BYTES = 64 * 1024;
/** What the protocol says of a token with no expires_in. */
const DEFAULT_LIFE_S = 60;
/** A token must outlast the two requests of a streamed upload, as the second cannot be sent again. */
const MARGIN_S = 10;

export interface Authorization {
  header: string;
  expiresAt: number;
}

/** The login, or why it may not be sent to the server that gave this reply. */
export function usable(
  login: Login | undefined,
  { call, onLoopback }: { call: Pick<Call, 'url'>; onLoopback: boolean },
): Login {
  if (!login) return { problem: 'there is no login for it' };
  if (login.problem || login.plain || onLoopback || call.url.protocol === 'https:') return login;
  return { problem: "its login is sent over plain HTTP only if the login's key begins with http://" };
}

export function whyRefused({ problem }: Login): string {
  return problem ?? 'its login is wrong, or does not allow this';
}

/** Undefined if there is nothing to answer with. With no login it still asks for a token, as public models need one. */
export async function authorize(
  network: Network,
  refusal: Exchange,
  login: Login,
  scope: string,
): Promise<Authorization | undefined> {
  if (login.registryToken) return { header: `Bearer ${login.registryToken}`, expiresAt: Number.POSITIVE_INFINITY };
  const challenges = parseChallenges(refusal.headers['www-authenticate'] ?? '');
  const bearer = challenges.find(({ scheme }) => scheme === 'bearer');
  if (!bearer) {
    const basic = challenges.some(({ scheme }) => scheme === 'basic') && login.basic;
    return basic ? { header: `Basic ${basic}`, expiresAt: Number.POSITIVE_INFINITY } : undefined;
  }
  refusal.close();
  const reply = await send(network, tokenCall(refusal, bearer, login, scope));
  // OAuth refuses a refresh token with a 400.
  const refused = [401, 403, login.identityToken && 400].includes(reply.status);
  if (refused) throw await statusError(reply, whyRefused(login), 'Unauthorized');
  if (reply.status !== 200) throw await statusError(reply);
  const json = parseObject((await reply.whole(MAX_TOKEN_BYTES))?.toString() ?? '');
  const token = json?.token || json?.access_token;
  if (!isToken(token)) throw reply.error('SourceError', 'sent no token');
  const lifeS = Number(json?.expires_in) || DEFAULT_LIFE_S;
  return { header: `Bearer ${token}`, expiresAt: Date.now() + (lifeS - MARGIN_S) * 1000 };
}

function tokenCall(refusal: Exchange, { parameters }: Challenge, login: Login, scope: string): Call {
  const destination = destinationOf(refusal, 'its token server', parameters.get('realm'));
  const { url } = destination;
  const { secrets, signal } = refusal.call;
  const call = { ...destination, label: `token server ${hostOf(url)}`, secrets, signal };
  const scopes = [...new Set([...(parameters.get('scope')?.match(/\S+/g) ?? []), scope])];
  const service = parameters.get('service');
  if (login.identityToken) {
    const form = { grant_type: 'refresh_token', refresh_token: login.identityToken, client_id: 'modelpin' };
    const body = new URLSearchParams({ ...form, ...(service && { service }), scope: scopes.join(' ') }).toString();
    return { ...call, method: 'POST', headers: { 'content-type': 'application/x-www-form-urlencoded' }, body };
  }
  if (service) url.searchParams.set('service', service);
  for (const each of scopes) url.searchParams.append('scope', each);
  return { ...call, method: 'GET', headers: login.basic ? { authorization: `Basic ${login.basic}` } : {} };
}
