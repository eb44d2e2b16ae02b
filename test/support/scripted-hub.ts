// Hugging Face's hub, as far as modelpin and `llama-server -hf` use it. It needs only Node, so a pod can run it:
//   node scripted-hub.ts FOLDER PORT STORAGE_PORT HOST     serves FOLDER/ORG/REPO/**, and names itself HOST
import { hash } from 'node:crypto';
import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { join, relative } from 'node:path';

const IN_LFS = /\.(gguf|safetensors|bin)$/;
const API = /^\/api\/models\/([^/]+\/[^/]+)(?:\/(refs|revision|tree)(?:\/([^/]+))?)?$/;
const RESOLVE = /^\/([^/]+\/[^/]+)\/resolve\/([^/]+)\/(.+)$/;

/**
 * Large files are redirected to a second server, the storage. The caller must `stop()` it. These may be set later too:
 * `token`, which every request then needs; `gated`, with which only files and their hashes do; `pageSize`; and
 * `before(request, response)`, which may wait, or answer and return false. `requests` and `storageRequests` are logs.
 */
export async function startHub({ listen = '127.0.0.1', host = listen, port = 0, storagePort = 0, ...settings } = {}) {
  const repositories = new Map();
  const blobs = new Map();
  const limit = { requests: 0, seconds: 0 };
  const ports = [port, storagePort];

  function answer(request, response) {
    const url = new URL(request.url, hub.url);
    const json = (status, body, headers) =>
      response.writeHead(status, { 'content-type': 'application/json', ...headers }).end(JSON.stringify(body));
    const refuse = (status, code, error) => json(status, { error }, { 'x-error-code': code });
    if (limit.requests-- > 0) return json(429, { error: 'Slow down' }, { ratelimit: `"api";r=0;t=${limit.seconds}` });

    const api = API.exec(url.pathname);
    const [, path, wanted = 'main', file] = api ? api.toSpliced(2, 1) : (RESOLVE.exec(url.pathname) ?? []);
    const admitted = !hub.token || request.headers.authorization === `Bearer ${hub.token}`;
    const repository = repositories.get(path);
    if (!repository && request.headers.authorization && admitted) return refuse(404, 'RepoNotFound', 'Not found');
    if (!repository || (!admitted && !hub.gated)) return refuse(401, 'RepoNotFound', 'Invalid username or password.');
    if (api?.[2] === 'refs') {
      const branches = [...repository.branches].map(([name, targetCommit]) => ({ name, targetCommit }));
      return json(200, { branches, tags: [], converts: [] });
    }
    const commit = repository.branches.get(decodeURIComponent(wanted)) ?? wanted;
    const files = repository.commits.get(commit);
    if (!files) return refuse(404, 'RevisionNotFound', `Invalid rev id: ${wanted}`);
    if (api?.[2] === 'tree') {
      const entries = treeOf(files, admitted).filter(
        ({ path }) => url.searchParams.has('recursive') || !/\//.test(path),
      );
      const from = Number(url.searchParams.get('cursor'));
      url.searchParams.set('cursor', from + hub.pageSize);
      const link = from + hub.pageSize < entries.length && { link: `<${url}>; rel="next"` };
      return json(200, entries.slice(from, from + hub.pageSize), link);
    }
    if (api)
      return json(200, { id: path, sha: commit, siblings: [...files.keys()].map((rfilename) => ({ rfilename })) });

    if (!admitted) return refuse(401, 'GatedRepo', 'Access to this model is restricted.');
    const entry = files.get(decodeURIComponent(file));
    if (!entry) return refuse(404, 'EntryNotFound', 'Entry not found');
    response.setHeader('x-repo-commit', commit);
    if (!entry.lfs) return sendBytes(request, response, entry.bytes, entry.oid);
    const location = `${hub.storageUrl}/${entry.lfs}?Signature=signed-for-a-while`;
    const linked = { 'x-linked-etag': `"${entry.lfs}"`, 'x-linked-size': entry.bytes.length };
    return response.writeHead(302, { location, ...linked }).end();
  }

  function store(request, response) {
    const digest = request.url.slice(1, 65);
    if (!blobs.has(digest)) return response.writeHead(404).end();
    return sendBytes(request, response, blobs.get(digest), digest);
  }

  const serve = (log, handle) =>
    createServer(async (request, response) => {
      hub[log].push(request);
      if ((await hub.before?.(request, response)) !== false) handle(request, response);
    });
  const servers = [serve('requests', answer), serve('storageRequests', store)];
  const hub = {
    requests: [],
    storageRequests: [],
    pageSize: 1000,
    ...settings,
    /** Changes these files of ORG/REPO, and removes those that are null. Returns `hf://ORG/REPO@COMMIT`. */
    commit(path, changes, branch = 'main') {
      const { branches, commits } = repositories.get(path) ?? { branches: new Map(), commits: new Map() };
      repositories.set(path, { branches, commits });
      const parent = branches.get(branch) ?? branches.get('main');
      const files = new Map(commits.get(parent));
      for (const [name, contents] of Object.entries(changes)) {
        if (contents === null) files.delete(name);
        else files.set(name, entryOf(name, Buffer.from(contents)));
      }
      for (const { lfs, bytes } of files.values()) if (lfs) blobs.set(lfs, bytes);
      const commit = hash('sha1', JSON.stringify([parent, [...files].map(([name, { oid }]) => [name, oid])]));
      commits.set(commit, files);
      branches.set(branch, commit);
      return `hf://${path}@${commit}`;
    },
    /** Forgets each commit that is not the head of a branch. */
    squash(path) {
      const { branches, commits } = repositories.get(path);
      for (const commit of commits.keys()) if (![...branches.values()].includes(commit)) commits.delete(commit);
    },
    /** Answers the next requests with 429. */
    limit: (requests, seconds = 0) => Object.assign(limit, { requests, seconds }),
    /** After `stop`, on the same ports. */
    async start() {
      for (const [at, server] of servers.entries()) {
        await once(server.listen(ports[at], listen), 'listening');
        ports[at] = server.address().port;
      }
      [hub.url, hub.storageUrl] = ports.map((each) => `http://${host}:${each}`);
      hub.env = { HF_ENDPOINT: hub.url, MODEL_ENDPOINT: `${hub.url}/` };
    },
    async stop() {
      const closing = servers.map((server) => new Promise((resolve) => server.close(resolve).closeAllConnections()));
      await Promise.all(closing);
    },
  };
  await hub.start();
  return hub;
}

function entryOf(name, bytes) {
  const lfs = IN_LFS.test(name) ? hash('sha256', bytes) : undefined;
  const inGit = lfs ? Buffer.from(lfs) : bytes;
  return { bytes, lfs, oid: hash('sha1', Buffer.concat([Buffer.from(`blob ${inGit.length}\0`), inGit])) };
}

/** Folders come first, as on the hub. */
function treeOf(files, showsHashes) {
  const paths = [...files.keys()].sort();
  const folders = new Set(paths.flatMap((path) => [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index))));
  return [
    ...[...folders].map((path) => ({ type: 'directory', oid: hash('sha1', path), size: 0, path })),
    ...paths.map((path) => {
      const { bytes, lfs, oid } = files.get(path);
      const size = bytes.length;
      return { type: 'file', oid, size, path, lfs: lfs && { oid: showsHashes ? lfs : '*'.repeat(64), size } };
    }),
  ];
}

function sendBytes({ headers }, response, bytes, etag) {
  const [range, from = 0, to] = /^bytes=(\d+)-(\d*)$/.exec(headers.range ?? '') ?? [];
  if (range && Number(from) >= bytes.length) return response.writeHead(416).end();
  const part = bytes.subarray(Number(from), to ? Number(to) + 1 : undefined);
  if (range) response.setHeader('content-range', `bytes ${from}-${Number(from) + part.length - 1}/${bytes.length}`);
  const about = { etag: `"${etag}"`, 'accept-ranges': 'bytes', 'content-length': part.length };
  return response.writeHead(range ? 206 : 200, about).end(part);
}

if (import.meta.main) {
  const [folder, port, storagePort, host] = process.argv.slice(2);
  const hub = await startHub({ listen: '0.0.0.0', host, port: Number(port), storagePort: Number(storagePort) });
  const paths = readdirSync(folder, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map(({ parentPath, name }) => relative(folder, join(parentPath, name)));
  for (const [repository, own] of Map.groupBy(paths, (path) => path.split('/', 2).join('/'))) {
    const files = own.map((path) => [relative(repository, path), readFileSync(join(folder, path))]);
    console.log(hub.commit(repository, Object.fromEntries(files)));
  }
}
