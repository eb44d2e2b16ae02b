import { hash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { copyFile, mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Descriptor, MANIFEST_TYPE, parseManifest } from '../../core/registry/manifest.ts';
import { lookUp } from '../../core/store/manifests.ts';
import { tempDir } from './cleanup.ts';
import type { Ollama } from './ollama.ts';
import { freePort } from './ports.ts';
import type { Process } from './process.ts';
import { killServer, startServer } from './server.ts';
import { toolPath } from './tools.ts';

export interface Registry {
  url: string;
  port: number;
  /** Such as `http://127.0.0.1:PORT/models/tiny`. */
  repository(path: string): string;
  /** Copies a model from a store to `path:tag`, and returns its manifest's exact text. */
  push(ollama: Pick<Ollama, 'store'>, model: string, to: string): Promise<string>;
  /** Every repository has every blob. */
  pushBlob(bytes: Buffer): Promise<Descriptor>;
  /** To `path:tag`. */
  pushManifest(to: string, text: string): Promise<void>;
  /** The file that a blob is served from. It is hashed at each request, and a corrupt one is a 404. */
  blobFile(digest: string): string;
  /** A line for each request so far, over every restart. */
  log(): string;
  kill(): Promise<void>;
  /** On the same port, with every blob, and the manifests that were pushed through this object. */
  restart(): Promise<void>;
  freeze(): void;
  thaw(): void;
  /** Kills it and removes its blobs. */
  stop(): Promise<void>;
}

/** A real OCI registry on loopback, with no logins. */
export async function startRegistry(options: { port?: number } = {}): Promise<Registry> {
  const { port = await freePort() } = options;
  const url = `http://127.0.0.1:${port}`;
  const disk = tempDir('registry');
  await mkdir(join(disk.path, 'sha256'));
  const blobFile = (digest: string): string => join(disk.path, 'sha256', digest.replace('sha256:', ''));
  const runs: Process[] = [];
  /** crane keeps only blobs on disk. */
  const manifests: [to: string, text: string][] = [];

  async function put(to: string, body: string): Promise<void> {
    const [path, tag = 'latest'] = to.split(':');
    const headers = { 'content-type': MANIFEST_TYPE, connection: 'close' };
    const reply = await fetch(`${url}/v2/${path}/manifests/${tag}`, { method: 'PUT', headers, body });
    const answer = await reply.text();
    if (!reply.ok) throw new Error(`the registry answered ${reply.status} to the manifest of ${to}: ${answer}`);
  }

  async function pushManifest(to: string, text: string): Promise<void> {
    await put(to, text);
    manifests.push([to, text]);
  }

  const kill = (): Promise<void> => killServer(runs.at(-1));
  async function restart(): Promise<void> {
    await kill();
    const args = ['registry', 'serve', '--address', `127.0.0.1:${port}`, '--disk', disk.path];
    runs.push(await startServer(toolPath('crane'), args, { isReady: ({ output }) => output().includes('serving on') }));
    for (const [to, text] of manifests) await put(to, text);
  }
  await restart();

  return {
    url,
    port,
    repository: (path) => `${url}/${path}`,
    async push({ store }, model, to) {
      const [found] = lookUp(store, model).manifests;
      if (!found) throw new Error(`${store} has no model ${model}`);
      const { text, blobs } = parseManifest(found.text);
      for (const { digest } of blobs.filter((blob) => !existsSync(blobFile(blob.digest)))) {
        await copyFile(join(store, 'blobs', `sha256-${digest}`), blobFile(digest));
      }
      await pushManifest(to, text);
      return text;
    },
    async pushBlob(bytes) {
      const digest = hash('sha256', bytes);
      await writeFile(blobFile(digest), bytes);
      return { mediaType: 'application/octet-stream', digest, size: bytes.length };
    },
    pushManifest,
    blobFile,
    log: () => runs.map((server) => server.output()).join(''),
    kill,
    restart,
    freeze: () => runs.at(-1)?.signal('SIGSTOP'),
    thaw: () => runs.at(-1)?.signal('SIGCONT'),
    stop: () => kill().then(disk.remove),
  };
}
