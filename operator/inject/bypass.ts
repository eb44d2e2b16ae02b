import { clip } from '../../core/util/text.ts';
import type { Container } from './pod.ts';
import type { Surroundings } from './surroundings.ts';

/** The API server cuts warnings short once they pass 4 KiB in all. */
const MAX_WARNINGS = 5;
/** The most mentions of one Service that are read. This bounds the work that one pod can ask of the webhook. */
const MAX_MENTIONS = 50;
const ADDRESS = /^(https?:\/\/(?:[^/@]*@)?)?([a-z0-9.-]+)(?::(\d+))?(\/.*)?$/;

interface Mention {
  service: string;
  container: string;
  variable: string;
  port: number | undefined;
}

/** Variables that send an app straight to a backend. A value is never quoted, as a URL may hold a password. */
export function bypassWarnings(apps: readonly Container[], port: number, around: Surroundings): string[] {
  const mentions = Map.groupBy(
    apps.flatMap((app) => mentionsIn(app, around.namespace ?? '')),
    ({ service }) => service,
  );
  if (mentions.size === 0) return [];

  const warnings = new Set<string>();
  for (const { metadata, spec } of around.backends ?? []) {
    if (!spec) continue;
    const service = `${spec.service.name}.${metadata.namespace ?? around.namespace ?? ''}`;
    for (const mention of mentions.get(service)?.slice(0, MAX_MENTIONS) ?? []) {
      if ((mention.port ?? spec.service.port) !== spec.service.port) continue;
      warnings.add(
        `${clip(mention.variable, 60)} in container ${mention.container} points at a backend's Service, ${service.replace(/\.$/, '')}, so its requests go round the sidecar and no pin is checked: use localhost:${port}`,
      );
    }
  }
  return [...warnings].slice(0, MAX_WARNINGS);
}

function mentionsIn({ name: container, env }: Container, namespace: string): Mention[] {
  return (env ?? []).flatMap(({ name: variable, value }) => {
    if (!value || variable.toUpperCase() === 'NO_PROXY') return [];
    // A value may be a list, flags or JSON.
    return value
      .toLowerCase()
      .split(/[\s,;="'[\]]+/)
      .flatMap((word) => {
        const [, scheme, host, port, path] = ADDRESS.exec(word) ?? [];
        if (!host) return [];
        // A bare `ollama` is more often a provider's name, and `ollama/llama3` a model's.
        const isAddress =
          scheme || port || host.includes('.svc') || (!path && /HOST|URL|ADDR|ENDPOINT/i.test(variable));
        const service = isAddress && serviceOf(host, namespace);
        const implied = scheme && (scheme.startsWith('https') ? 443 : 80);
        return service ? [{ container, variable, service, port: Number(port ?? implied) || undefined }] : [];
      });
  });
}

/** `NAME.NAMESPACE`, from any name that cluster DNS has for a Service or for one of its pods. */
function serviceOf(host: string, namespace: string): string | undefined {
  const labels = host.split('.');
  const svc = labels.indexOf('svc', 2);
  if (svc >= 0) return labels.slice(svc - 2, svc).join('.');
  if (labels.length === 1) return `${host}.${namespace}`;
  return labels.length === 2 ? host : undefined;
}
