import { digestInName } from '../../core/table/model-name.ts';
import { Connection } from '../../core/upstream/connection.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { type LoadedModel, readLoaded, readTags } from '../../core/upstream/ollama-api.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';

/** The names in Ollama's /api/ps. A whole inventory would also have it read every manifest. */
export async function listLoaded(url: string): Promise<string[]> {
  const connection = new Connection(createDialer(), { url });
  try {
    return (await readLoadedByName(connection)).map(({ name }) => name);
  } finally {
    connection.close();
  }
}

/** Ollama lists a model that was asked for by digest under that digest. Here it has a row for each of its names. */
export async function readLoadedByName(client: HttpClient): Promise<LoadedModel[]> {
  const loaded = await readLoaded(client);
  const isByDigest = ({ name, digest }: LoadedModel) => digestInName(name) === digest;
  if (!loaded.some(isByDigest)) return loaded;
  const listed = [...(await readTags(client)).values()].flat();
  return loaded.flatMap((row) =>
    isByDigest(row) ? listed.filter(({ digest }) => digest === row.digest).map(({ name }) => ({ ...row, name })) : row,
  );
}
