/** One host from Ollama 0.40. Before that they are two, and a name means the first one's model if it has one. */
export const DEFAULT_HOSTS = ['registry.ollama.ai', 'ollama.com'];
const DEFAULT_NAMESPACE = 'library';
const RUNNER = '(?:mlx|mlxrunner|ggml|llama[._-]?cpp)';
const DIGEST_NAME = new RegExp(`^(?:${RUNNER}:)?(?:sha256[:-])?([0-9a-f]{12,64})(?::latest)?$`);

/**
 * The one spelling of a model name, for comparing: `mistral`, `Mistral:latest`, `ollama.com/library/mistral` and
 * `registry.ollama.ai/library/mistral` all give `mistral:latest`, as Ollama reads them.
 */
export function canonicalName(name: string): string {
  const bare = name
    .trim()
    .toLowerCase()
    .replace(/:local$/, '')
    .replace(/^[a-z]+:\/\//, '');
  const parts = withTag(bare).split('/');
  if (parts.length === 3 && DEFAULT_HOSTS.includes(parts[0] ?? '')) parts.shift();
  if (parts.length === 2 && parts[0] === DEFAULT_NAMESPACE) parts.shift();
  return parts.join('/');
}

/** As an Ollama before 0.40 lists a model of the second default host. A newer one never does. */
export function isOnSecondHost(listed: string): boolean {
  return listed.toLowerCase().startsWith(`${DEFAULT_HOSTS[1]}/`) && listed.split('/').length === 3;
}

/** Both ways in which an Ollama before 0.40 may have this name. */
export function spellingsOf(name: string): string[] {
  const parts = canonicalName(name).split('/');
  const path = [DEFAULT_NAMESPACE, ...parts].slice(-2).join('/');
  return parts.length > 2 ? [name] : DEFAULT_HOSTS.map((host) => `${host}/${path}`);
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
