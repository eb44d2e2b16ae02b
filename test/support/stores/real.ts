// A real Ollama, as the cases in run.ts see a server.
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { Blobs } from '../../../core/store/blobs.ts';
import { blobPath } from '../../../core/store/manifest-file.ts';
import { allNames } from '../../../core/store/manifests.ts';
import { canonicalName } from '../../../core/table/model-name.ts';
import { OllamaClient } from '../../../core/upstream/ollama-client.ts';
import { OllamaAdmin } from '../../../delivery/ollama/ollama-admin.ts';
import { folderStore } from '../../../delivery/ollama/store.ts';
import { tinyGguf } from '../../../scripts/lab/gguf.ts';
import { replace } from '../store.ts';

export function realServer(server) {
  const path = (digest) => blobPath(server.store, digest);
  return {
    ollama: new OllamaAdmin(new OllamaClient(server.url)),
    weightsOf: (seed) => tinyGguf({ seed: seed + 1 }),
    open() {
      const blobs = new Blobs(server.store, []);
      return { store: folderStore(blobs), close: () => blobs.close() };
    },
    names: () =>
      new Map(
        allNames(server.store, 'manifests-v2').flatMap(({ name, manifests: [manifest] }) =>
          manifest?.layers ? [[canonicalName(name), manifest]] : [],
        ),
      ),
    blob: (digest) => (existsSync(path(digest)) ? readFileSync(path(digest)) : undefined),
    damage: (digest, bytes) =>
      existsSync(path(digest)) && (bytes ? replace(server, path(digest), bytes) : rmSync(path(digest))),
    // A real one prunes only files that are an hour old.
    restart() {},
  };
}
