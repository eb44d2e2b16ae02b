/** `[http://]HOST[:PORT]/PATH`, with no tag. Ollama's registry and Hugging Face's have capitals in their paths. */
export const REPOSITORY =
  /^(https?:\/\/)?([A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(\/[A-Za-z0-9_][A-Za-z0-9_.-]*)+$/;

export interface Repository {
  /** As it was written. */
  name: string;
  /** Such as `https://registry.ollama.ai`. */
  origin: string;
  /** Such as `library/llama3.2`. */
  path: string;
}

/** A repository is reached over HTTPS, unless `http://` is written out. */
export function parseRepository(name: string): Repository | undefined {
  const url = REPOSITORY.test(name) ? URL.parse(name.includes('://') ? name : `https://${name}`) : undefined;
  return url ? { name, origin: url.origin, path: url.pathname.slice(1) } : undefined;
}
