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

/** What allowedRegistries and the registry logins call Hugging Face's hub, wherever HF_ENDPOINT puts it. */
export const HUB_ORIGIN = 'https://huggingface.co';
/** The source of a pattern for `ORG/REPO`. */
export const HUB_PATH = '[A-Za-z0-9_][A-Za-z0-9_.-]*\\/[A-Za-z0-9_][A-Za-z0-9_.-]*';
/** `hf://ORG/REPO@COMMIT` */
export const HUB_REPOSITORY = new RegExp(`^hf:\\/\\/(${HUB_PATH})@([0-9a-f]{40})$`);

/** The files of one commit on the hub. */
export interface HubRepository extends Repository {
  commit: string;
}

export function parseHubRepository(name: string): HubRepository | undefined {
  const [, path, commit] = HUB_REPOSITORY.exec(name) ?? [];
  return path && commit ? hubRepository(path, commit) : undefined;
}

export function hubRepository(path: string, commit: string): HubRepository {
  return { name: `hf://${path}@${commit}`, origin: HUB_ORIGIN, path, commit };
}

/** Where a repository of either kind is. */
export function originOf(name: string): string | undefined {
  return (parseHubRepository(name) ?? parseRepository(name))?.origin;
}
