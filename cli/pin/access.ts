import { readFile } from 'node:fs/promises';
import { type Command, Option } from 'commander';
import { AUTH_TYPES, type AuthType } from '../../core/table/access.ts';
import { type Access, accessTo } from '../../core/upstream/access.ts';
import { readCredentials } from '../../core/upstream/credentials-dir.ts';
import { secretText } from '../../core/util/secret-files.ts';
import { caBundle, serverName } from '../../crds/src/inference-backend.ts';
import { checkedBy } from '../arguments.ts';
import { tokenFile } from '../serve/sources.ts';
import { backendNameOf, type DraftOptions } from './draft.ts';

export interface KeyFlag {
  tokenFile?: string;
}

export function keyOption(): Option {
  return new Option('--token-file <file>', 'holds a key, which is shown only to a server that is a gate');
}

export async function readKey({ tokenFile: file }: KeyFlag): Promise<Access> {
  const key = file && (await tokenFile(file).read());
  return key ? { gateToken: () => key } : {};
}

export interface AccessFlags extends KeyFlag {
  auth?: AuthType;
  credentialsDir?: string;
  caFile?: string;
  tlsServerName?: string;
}

export function withAccessFlags(command: Command): Command {
  return command
    .addOption(keyOption().conflicts('auth'))
    .addOption(new Option('--auth <type>', 'send a credential from --credentials-dir').choices(AUTH_TYPES))
    .option('--credentials-dir <folder>', "holds the backend's credential, in the file NAMESPACE.NAME")
    .option('--ca-file <file>', 'the CAs to trust, in PEM')
    .option('--tls-server-name <name>', "the name on the server's certificate", checkedBy(serverName));
}

/** The backend's `auth` and `tls`, and the means to call it as a sidecar would. */
export async function readAccess(
  options: AccessFlags & DraftOptions,
): Promise<{ fields: DraftOptions['fields']; access: Access }> {
  const { url, service, namespace = service?.namespace, auth, credentialsDir, caFile, tlsServerName } = options;
  if (!auth !== !credentialsDir) throw new Error('give --auth and --credentials-dir together');
  if (auth && !namespace) throw new Error('--auth needs --namespace, since the credential is the file NAMESPACE.NAME');
  const secure = url.startsWith('https:');
  const checked = caFile !== undefined || tlsServerName !== undefined;
  if (checked && !secure) throw new Error('--ca-file and --tls-server-name need a --url that begins with https://');

  const tls = { caBundle: caFile && (await readBundle(caFile)), serverName: tlsServerName };
  const fields = { auth: auth && { type: auth }, tls: checked || (secure && service) ? tls : undefined };
  // Through a port-forward the URL says localhost, and the certificate has the Service's name.
  const expected = tlsServerName ?? (service && `${service.name}.${service.namespace}.svc`);
  const access = accessTo(
    `${namespace}/${backendNameOf(options)}`,
    { auth: fields.auth, tls: fields.tls && { ...tls, serverName: expected } },
    credentialsDir ? await readCredentials(credentialsDir) : undefined,
  );
  return { fields, access: { ...access, ...(await readKey(options)) } };
}

async function readBundle(file: string): Promise<string> {
  const { data, error } = caBundle.safeParse(secretText(await readFile(file), `--ca-file ${file}`));
  if (error) throw new Error(`--ca-file ${file} ${error.issues[0]?.message}`);
  return data;
}
