import type { V1MutatingWebhookConfiguration, V1Secret } from '@kubernetes/client-node';
import { MANAGED_BY_LABEL, MANAGER } from '../../core/pod/labels.ts';
import { type Api, patch } from '../kube/api.ts';
import type { ListWatch } from '../kube/reflector.ts';
import type { SecretContents } from './rotation.ts';

// The two objects that hold the webhook's certificate and its CA. Their names are fixed, so that RBAC can name them.

export const WEBHOOK_NAME = 'modelpin';
export const SECRET_NAME = 'modelpin-webhook';

const CONFIGURATIONS = '/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations';

interface StoredSecret {
  metadata: { name: string; resourceVersion: string | undefined };
  contents: SecretContents;
}

interface StoredConfiguration {
  metadata: { name: string; resourceVersion: string | undefined };
  /** The caBundle of each webhook. */
  bundles: string[];
}

export function secretSource(namespace: string): ListWatch<V1Secret, StoredSecret> {
  return {
    path: `/api/v1/namespaces/${namespace}/secrets`,
    selector: { fieldSelector: `metadata.name=${SECRET_NAME}` },
    trim({ metadata, data = {} }) {
      const pair = (name: string) => ({ cert: decode(data[`${name}.crt`]), key: decode(data[`${name}.key`]) });
      const next = data['next.crt'] ? pair('next') : undefined;
      return {
        metadata: { name: SECRET_NAME, resourceVersion: metadata?.resourceVersion },
        contents: { bundle: decode(data['ca.crt']), serving: pair('tls'), next },
      };
    },
  };
}

export const CONFIGURATION: ListWatch<V1MutatingWebhookConfiguration, StoredConfiguration> = {
  path: CONFIGURATIONS,
  selector: { fieldSelector: `metadata.name=${WEBHOOK_NAME}` },
  trim: ({ metadata, webhooks = [] }) => ({
    metadata: { name: WEBHOOK_NAME, resourceVersion: metadata?.resourceVersion },
    bundles: webhooks.map(({ clientConfig }) => decode(clientConfig.caBundle)),
  }),
};

/**
 * Fails with 409 unless the Secret is still at this version. Creating is an apply too, as RBAC cannot hold a POST to
 * one name. An apply that creates ignores the version, so the default, which no Secret has, means "only if absent".
 */
export async function writeSecret(
  api: Api,
  namespace: string,
  { bundle, serving, next }: SecretContents,
  resourceVersion = '1',
): Promise<void> {
  const files = {
    'ca.crt': bundle,
    'tls.crt': serving.cert,
    'tls.key': serving.key,
    ...(next && { 'next.crt': next.cert, 'next.key': next.key }),
  };
  await patch(api, 'apply', `/api/v1/namespaces/${namespace}/secrets/${SECRET_NAME}`, {
    apiVersion: 'v1',
    kind: 'Secret',
    metadata: { name: SECRET_NAME, namespace, resourceVersion, labels: { [MANAGED_BY_LABEL]: MANAGER } },
    data: Object.fromEntries(Object.entries(files).map(([name, text]) => [name, encode(text)])),
  });
}

/** Not an apply: that would make the operator an owner of each webhook, and the chart could no longer remove one. */
export async function writeBundle(api: Api, { bundles }: StoredConfiguration, bundle: string): Promise<void> {
  const value = encode(bundle);
  const additions = bundles.map((_, index) => ({ op: 'add', path: `/webhooks/${index}/clientConfig/caBundle`, value }));
  await patch(api, 'json', `${CONFIGURATIONS}/${WEBHOOK_NAME}`, additions);
}

function encode(text: string): string {
  return Buffer.from(text).toString('base64');
}

function decode(base64 = ''): string {
  return Buffer.from(base64, 'base64').toString();
}
