// Docker's config.json, which is also what a Secret of the type kubernetes.io/dockerconfigjson holds.
import * as z from 'zod';
import type { Repository } from '../../core/registry/repository.ts';
import type { Followed } from '../../core/util/follow.ts';
import { describeIssues, parseObject } from '../../core/util/json.ts';
import { secretFile } from '../../core/util/secret-files.ts';
import { decodeText } from '../../core/util/text.ts';

export interface Login {
  /** `USER:PASSWORD` in base64. */
  basic?: string;
  /** An OAuth refresh token, which a token server takes in place of a password. */
  identityToken?: string;
  /** Sent to the registry as it is, with no token server. */
  registryToken?: string;
  /** Its key has `http://` written out, so it may cross a network unencrypted. */
  plain?: boolean;
  /** Why what the file has for this registry cannot be used. */
  problem?: string;
}

export type Logins = (repository: Repository) => Login | undefined;

const DOCKER_HUB = ['docker.io', 'index.docker.io', 'registry-1.docker.io'];

const text = z.string().nullish();
const entry = z.object({ auth: text, username: text, password: text, identitytoken: text, registrytoken: text });
const config = z.object({
  auths: z.record(z.string(), z.unknown()).nullish(),
  credsStore: text,
  credHelpers: z.record(z.string(), z.string()).nullish(),
});

export function loginsFile(path: string): Followed<Logins> {
  return secretFile('the registry logins in', path, (bytes) => parseLogins(bytes, path));
}

/** As for the kubelet, a key may have a path, and the longest that matches wins. A bad entry harms no other. */
export function parseLogins(bytes: Uint8Array, file: string): Logins {
  const contents = decodeText(bytes)?.trim();
  const json = contents === '' ? {} : parseObject(contents ?? '');
  if (!json) throw new Error(`${file} is not a Docker config: it must be a JSON object, in UTF-8 or UTF-16`);
  const { data, error } = config.safeParse(json);
  if (error) throw new Error(`${file} is not a Docker config: ${describeIssues(error.issues)}`);
  const logins = [
    ...Object.entries(data.auths ?? {}).map(([key, value]) => [key, loginOf(key, value, data.credsStore)] as const),
    ...Object.keys(data.credHelpers ?? {}).map((key) => [key, IN_HELPER] as const),
  ]
    .flatMap(([key, login]) => (login ? { prefix: prefixOf(key), login } : []))
    .sort((a, b) => b.prefix.length - a.prefix.length || Number('problem' in a.login) - Number('problem' in b.login));
  return ({ origin, path }) => logins.find(({ prefix }) => `${prefixOf(origin)}${path}/`.startsWith(prefix))?.login;
}

/** Each form in which a server could echo a login. */
export function secretsOfLogin(login: Login = {}): string[] {
  return [login.basic, passwordOf(login), login.identityToken, login.registryToken].flatMap((secret) => secret || []);
}

export function passwordOf({ basic }: Login): string | undefined {
  const pair = basic && Buffer.from(basic, 'base64').toString();
  return pair?.replace(/^[^:]*:/, '');
}

/** Whether the value is safe to send in a header. */
export function isToken(value: unknown): value is string {
  return typeof value === 'string' && /^[!-~]+$/.test(value);
}

export function isDockerHub(host: string): boolean {
  return DOCKER_HUB.includes(host);
}

const IN_HELPER: Login = {
  problem:
    'its login is in a credential helper, which modelpin does not run: give a Docker config that has it in auths',
};

function loginOf(key: string, value: unknown, credsStore: string | null | undefined): Login | undefined {
  const { data } = entry.safeParse(value);
  if (!data) return { problem: 'its login is not an object of strings' };
  const { auth, username, password, identitytoken, registrytoken } = data;
  const pair = auth ? Buffer.from(auth, 'base64') : Buffer.from(username ? `${username}:${password ?? ''}` : '');
  if (auth && !pair.includes(':')) return { problem: 'the auth of its login is not USER:PASSWORD in base64' };
  const plain = /^http:\/\//i.test(key);
  if (registrytoken) {
    if (isToken(registrytoken)) return { registryToken: registrytoken, plain };
    return { problem: 'the registrytoken of its login is not one line of ASCII with no spaces' };
  }
  if (identitytoken) return { identityToken: identitytoken, plain };
  if (pair.length > 0) return { basic: pair.toString('base64'), plain };
  return credsStore ? IN_HELPER : undefined;
}

/** `HOST[:PORT]/[PATH/]`. Older clients wrote a key as the URL of the API, such as `https://index.docker.io/v1/`. */
function prefixOf(key: string): string {
  const [authority = '', ...path] = key.replace(/^https?:\/\//i, '').split('/');
  const host = authority.toLowerCase().replace(/:(80|443)$/, '');
  if (path[0] === 'v1' || path[0] === 'v2') path.shift();
  return `${[isDockerHub(host) ? 'docker.io' : host, ...path.filter(Boolean)].join('/')}/`;
}
