// llama-swap before real llama-servers. It is a scripted stand-in, unless LLAMA_SWAP names the real binary.
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer, request } from 'node:http';
import { pipeline } from 'node:stream/promises';
import { onTestFinished } from 'vitest';
import { stringify } from 'yaml';
import { freezeChildren } from '../../scripts/lab/children.ts';
import { createLlamaServer, LAB_FLAGS } from '../../scripts/lab/llama-server.ts';
import { freePort } from '../../scripts/lab/ports.ts';
import { withoutVariables } from '../../scripts/lab/process.ts';
import { killServer, startServer } from '../../scripts/lab/server.ts';
import { toolPath } from '../../scripts/lab/tools.ts';

export interface SwapModel {
  /** Kept as `fileOf(name)`. Without it, `args` name the model. */
  gguf?: Buffer;
  /** The window of its one slot. Default 4096. */
  window?: number;
  /** Further flags. A relative path starts at `dir`; a function is given `path`, to make absolute ones. */
  args?: string[] | ((path: (name: string) => string) => string[]);
  env?: Record<string, string>;
  aliases?: string[];
  unlisted?: boolean;
  /** Further requests get a 429. Default 10. */
  concurrencyLimit?: number;
}

export interface LlamaSwapOptions {
  models: Record<string, SwapModel>;
  /** Written into `dir`, by relative path. */
  files?: Record<string, Buffer | string>;
  port?: number;
  /** Scripts an earlier release, which lists a model only once it is ready. This runs when the files have been read. */
  beforeListed?(): Promise<void>;
}

const ERRORS = {
  404: { type: 'invalid_request_error', code: 'not_found' },
  429: { type: 'rate_limit_error', code: 'concurrency_limit' },
  500: { type: 'server_error', code: 'internal_error' },
};

export async function startLlamaSwap(options: LlamaSwapOptions) {
  const swap = await createLlamaSwap(options);
  await swap.start();
  return swap;
}

/** Its files and its address, with nothing running yet. It stops when the test ends. */
export async function createLlamaSwap({ models, files, port, beforeListed }: LlamaSwapOptions) {
  const fileName = (name: string) => `${name.replace(/[^\w.-]/g, '_')}.gguf`;
  const ggufs = Object.entries(models).flatMap(([name, { gguf }]) => (gguf ? [[fileName(name), gguf]] : []));
  // Never started: it holds the files and the address.
  const home = await createLlamaServer({ files: { ...Object.fromEntries(ggufs), ...files }, port });
  const fileOf = (name: string) => home.path(fileName(name));

  const entries = await Promise.all(
    Object.entries(models).map(async ([name, { gguf, window = 4096, args = [], ...rest }]) => {
      const own = String(await freePort());
      const lines = [
        [toolPath('llama.cpp', 'llama-server'), '--host', '127.0.0.1', '--port', own, ...LAB_FLAGS],
        [...(gguf ? ['--model', fileOf(name)] : []), '--ctx-size', String(window), '--parallel', '1'],
        typeof args === 'function' ? args(home.path) : args,
      ].filter((line) => line.length > 0);
      const cmd = `${lines.map((line) => line.map(quoted).join(' ')).join('\n  ')}\n`;
      return { name, words: lines.flat(), cmd, proxy: `http://127.0.0.1:${own}`, ...rest };
    }),
  );

  let end: (() => Promise<void>) | undefined;
  const started = { freeze() {} };
  const kill = async () => {
    await end?.();
    end = undefined;
  };
  const restart = async () => {
    await kill();
    end = await (process.env.LLAMA_SWAP && !beforeListed
      ? runReal(entries, home, started)
      : runScripted(entries, home, beforeListed, started));
  };
  const stop = () => kill().then(home.stop);
  onTestFinished(stop);
  const { address, url, dir, path } = home;
  const freezeChild = () => started.freeze();
  return { address, url, port: home.port, dir, path, fileOf, start: restart, restart, kill, stop, freezeChild };
}

const quoted = (word: string) => (/^[\w./:=,-]+$/.test(word) ? word : `"${word.replace(/["\\]/g, '\\$&')}"`);

async function runReal(entries, { dir, path, port, url }, started) {
  const models = entries.map(({ name, words: _, env = {}, ...settings }) => [
    name,
    { ...settings, env: Object.entries(env).map((pair) => pair.join('=')) },
  ]);
  await writeFile(path('llama-swap.yaml'), stringify({ models: Object.fromEntries(models) }));
  const args = ['-config', path('llama-swap.yaml'), '-listen', `127.0.0.1:${port}`];
  const env = { ...withoutVariables('LLAMA_'), HOME: dir };
  const isReady = async () => (await fetch(`${url}/health`)).ok;
  const server = await startServer(process.env.LLAMA_SWAP, args, { cwd: dir, env, isReady });
  started.freeze = () => freezeChildren(server.pid);
  // Each child has a process group of its own, which SIGKILL would leave running.
  return server.stop;
}

async function runScripted(entries, { dir, port, url }, beforeListed, started) {
  const swapper = createSwapper(dir, beforeListed);
  started.freeze = swapper.freeze;
  const named = (name) => entries.find((entry) => entry.name === name || entry.aliases?.includes(name));
  const fixed = {
    '/health': () => 'OK',
    '/metrics': () => '',
    '/api/version': () => ({ build_date: 'unknown', commit: 'abcd1234', version: '0' }),
    '/unload': () => swapper.unload().then(() => 'OK'),
    '/running': () => ({ running: swapper.running() }),
    '/v1/models': () => ({ data: listModels(entries, swapper.running()), object: 'list' }),
  };

  const server = createServer(async (call, response) => {
    const { pathname, search, searchParams } = new URL(call.url, url);
    if (fixed[pathname]) return send(response, 200, await fixed[pathname]());
    if (call.method === 'POST' && pathname.startsWith('/api/models/unload/')) {
      const entry = named(decodeURIComponent(pathname.slice('/api/models/unload/'.length)));
      if (!entry) return refuse(response, 404, 'model not found');
      if (swapper.running()[0]?.model === entry.name) await swapper.unload();
      return send(response, 200, 'OK');
    }
    if (pathname === '/props') {
      const name = searchParams.get('model');
      if (named(name)) return relay(swapper, named(name), call.url, call, response);
      return refuse(response, 404, name ? 'no router for requested model' : 'no model id could be identified');
    }
    const [, first, ...parts] = decodeURIComponent(pathname).split('/');
    if (first !== 'upstream') return send(response, 404, '404 page not found\n');
    // The longest name wins.
    const length = parts.findLastIndex((_, i) => named(parts.slice(0, i + 1).join('/'))) + 1;
    if (length === 0) return refuse(response, 404, 'model not found');
    const entry = named(parts.slice(0, length).join('/'));
    return relay(swapper, entry, encodeURI(`/${parts.slice(length).join('/')}`) + search, call, response);
  });
  await once(server.listen(port, '127.0.0.1'), 'listening');
  return async () => {
    server.close().closeAllConnections();
    await swapper.close();
  };
}

/** Runs one child at a time. Requests take turns, and one for another model waits for those that are running. */
function createSwapper(dir: string, beforeListed: LlamaSwapOptions['beforeListed']) {
  let current: { entry; state: string; child? } | undefined;
  let turns: Promise<unknown> = Promise.resolve();
  const serving = new Set<Promise<unknown>>();
  const admitted = new Map<string, number>();

  async function unload() {
    await killServer(current?.child);
    current = undefined;
  }

  async function load(entry) {
    await Promise.all(serving);
    await unload();
    const own: typeof current = { entry, state: 'starting' };
    const forget = () => {
      if (current === own) current = undefined;
    };
    current = own;
    const [program, ...args] = entry.words;
    const env = { ...withoutVariables('LLAMA_'), HOME: dir, ...entry.env };
    const isReady = (child) => child.output().includes('server is listening on');
    try {
      own.child = await startServer(program, args, { cwd: dir, env, isReady });
    } catch (error) {
      forget();
      throw error;
    }
    await beforeListed?.();
    own.state = 'ready';
    void own.child.exited.then(forget);
  }

  return {
    unload,
    freeze: () => current?.child.signal('SIGSTOP'),
    close: () => turns.then(unload),
    running: () =>
      [current]
        .filter((each) => each && (!beforeListed || each.state === 'ready'))
        .map(({ entry: { name, cmd, proxy }, state }) => {
          return { model: name, state, cmd, proxy, ttl: 0, name: '', description: '' };
        }),
    /** Resolves once the model is loaded, which it stays until `done`. False if it has too many requests. */
    async hold(entry, done: Promise<unknown>): Promise<boolean> {
      const count = (change: number) => admitted.set(entry.name, (admitted.get(entry.name) ?? 0) + change);
      if (admitted.get(entry.name) >= (entry.concurrencyLimit ?? 10)) return false;
      count(1);
      let over = false;
      void done.then(() => {
        over = true;
        count(-1);
      });
      const turn = turns.then(async () => {
        if (over) return;
        if (current?.entry !== entry) await load(entry);
        serving.add(done);
        void done.then(() => serving.delete(done));
      });
      turns = turn.catch(() => {});
      await turn;
      return true;
    },
  };
}

async function relay(swapper, entry, path, call, response) {
  const done = new Promise((resolve) => response.once('close', resolve));
  try {
    if (!(await swapper.hold(entry, done)))
      return refuse(response.setHeader('retry-after', '1'), 429, 'Too many requests');
  } catch {
    return refuse(response, 500, 'unspecific error: upstream command exited prematurely');
  }
  if (response.destroyed) return;
  const headers = { ...call.headers, connection: 'close' };
  const onward = request(entry.proxy + path, { method: call.method, headers, agent: false });
  void done.then(() => onward.destroy());
  onward.on('error', () => (response.headersSent ? response.destroy() : response.writeHead(502).end()));
  call.pipe(onward).on('response', (answer) => {
    const { connection: _, 'keep-alive': __, ...passed } = answer.headers;
    pipeline(answer, response.writeHead(answer.statusCode, passed)).catch(() => {});
  });
}

function listModels(entries, running) {
  const listed = entries.filter(({ unlisted }) => !unlisted).toSorted((a, b) => (a.name < b.name ? -1 : 1));
  return listed.map(({ name, aliases }) => ({
    id: name,
    object: 'model',
    created: Math.floor(Date.now() / 1000),
    owned_by: 'llama-swap',
    meta: { llamaswap: { aliases, type: 'model' } },
    status: { value: running[0]?.model === name ? 'loaded' : 'unloaded' },
  }));
}

function refuse(response, status, message) {
  const { type, code } = ERRORS[status];
  send(response, status, { src: 'llama-swap', error: { message, type, param: null, code } });
}

function send(response, status, body) {
  const isText = typeof body === 'string';
  response.writeHead(status, { 'content-type': isText ? 'text/plain; charset=utf-8' : 'application/json' });
  response.end(isText ? body : JSON.stringify(body));
}
