const DEFAULT_HOST = 'registry.ollama.ai';
/** From 0.40, Ollama treats these as one host. Before that, a name means the first host's model if there is one. */
export const DEFAULT_HOSTS = [DEFAULT_HOST, 'ollama.com'];
const DEFAULT_NAMESPACE = 'library';
const RUNNER = '(?:mlx|mlxrunner|ggml|llama[._-]?cpp)';
const DIGEST_NAME = new RegExp(`^(?:${RUNNER}:)?(?:sha256[:-])?([0-9a-f]{12,64})(?::latest)?$`);

/** Splits `[SCHEME://][HOST/][NAMESPACE/]MODEL[:TAG]` as Ollama does, with its defaults. Letters keep their case. */
export function parseName(name: string): Record<'scheme' | 'host' | 'namespace' | 'model' | 'tag', string> {
  const [, scheme = 'https', bare = ''] = /^(?:([a-z]+):\/\/)?(.*?)(?::local)?$/is.exec(name.trim()) ?? [];
  const tagged = withTag(bare);
  const colon = tagged.lastIndexOf(':');
  const parts = tagged.slice(0, colon).split('/');
  const [model = '', namespace = DEFAULT_NAMESPACE] = [parts.pop(), parts.pop()];
  const host = parts.length > 0 ? parts.join('/') : DEFAULT_HOST;
  return { scheme, host, namespace, model, tag: tagged.slice(colon + 1) };
}

/**
 * The one spelling of a model name, for comparing: `mistral`, `Mistral:latest`, `ollama.com/library/mistral` and
 * `registry.ollama.ai/library/mistral` all give `mistral:latest`, as Ollama reads them.
 */
export function canonicalName(name: string): string {
  const { host, namespace, model, tag } = parseName(name.toLowerCase());
  if (!DEFAULT_HOSTS.includes(host)) return `${host}/${namespace}/${model}:${tag}`;
  return namespace === DEFAULT_NAMESPACE ? `${model}:${tag}` : `${namespace}/${model}:${tag}`;
}

/** Whether a listed name has the second default host. Only an Ollama before 0.40 lists such names. */
export function isOnSecondHost(listed: string): boolean {
  return parseName(listed.toLowerCase()).host === DEFAULT_HOSTS[1];
}

/** Both ways in which an Ollama before 0.40 may have this name. */
export function spellingsOf(name: string): string[] {
  const { host, namespace, model, tag } = parseName(name.toLowerCase());
  return DEFAULT_HOSTS.includes(host) ? DEFAULT_HOSTS.map((each) => `${each}/${namespace}/${model}:${tag}`) : [name];
}

/** Ollama always lists a name with its tag, and clients compare against that form. */
export function withTag(name: string): string {
  return name.lastIndexOf(':') > name.lastIndexOf('/') ? name : `${name}:latest`;
}

/**
 * The hex digits of a name that Ollama from 0.40 reads as a digest or the start of one, such as `sha256-HEX`,
 * `library/HEX:latest` or `llamacpp:HEX`. Such a name means the manifest with that digest, whatever its tags are.
 */
export function digestInName(name: string): string | undefined {
  return DIGEST_NAME.exec(canonicalName(name))?.[1];
}

/** From 0.18, Ollama sends a request for such a name to ollama.com, whether or not it lists the model. */
export function isCloudName(name: string): boolean {
  return /:(?:[^:/]*-)?cloud$/i.test(name.trim());
}
