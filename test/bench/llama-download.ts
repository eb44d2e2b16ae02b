// Delivery of a large GGUF file to an empty router, beside curl and sha256sum.
import { createHash, randomBytes } from 'node:crypto';
import { appendFileSync, existsSync, mkdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { writeLock } from '../../core/llama/lock.ts';
import { DELIVERY_PATH } from '../../core/table/delivery.ts';
import { chatTemplate } from '../../scripts/lab/chat-template.ts';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { BASE_TOKENS, llamaGguf, tokenOf, WIDTH } from '../../scripts/lab/gguf-llama.ts';
import { createLlamaServer } from '../../scripts/lab/llama-server.ts';
import { run } from '../../scripts/lab/process.ts';
import { waitFor } from '../../scripts/lab/wait.ts';
import { LLAMA_BACKEND, pinOf } from '../support/llama.ts';
import { inRounds, timed, watchPeakMib } from './measure.ts';
import { startGate, startNginx } from './servers.ts';

/** As many tokens and merges as Qwen has. The gate reads them all with the header. */
const VOCABULARY = 150_000;
const [REPOSITORY, COMMIT, NAME] = ['org/large', 'c'.repeat(40), 'model.gguf'];
const FILE_PATH = `/${REPOSITORY}/resolve/${COMMIT}/${NAME}`;
const LIMIT_MS = 600_000;

export async function measureLlamaDownload({ rounds, fileMb }) {
  const folder = tempDir('hub');
  const file = writeModel(join(folder.path, FILE_PATH), fileMb * 1e6);
  // What is left to be written would otherwise slow the first subject.
  await run('sync', []);
  const tree = JSON.stringify([{ type: 'file', path: NAME, size: file.size, lfs: { oid: file.digest } }]);
  const hub = await startNginx(
    undefined,
    (site) => `server { ${site} location /api/models/${REPOSITORY}/tree/ { return 200 '${tree}'; }
      location /${REPOSITORY}/ { root ${folder.path}; sendfile on; } }`,
  );
  const subjects = [
    { name: 'curl', fetch: byCurl },
    { name: 'modelpin', fetch: byGate },
  ];
  const times = await inRounds(Math.ceil(rounds / 2), subjects, (subject) => subject.fetch(hub, file));
  await Promise.all([hub.stop(), folder.remove()]);
  return { ...times, megabytes: file.size / 1e6 };
}

/** A model that loads, and then bytes that llama-server does not read, up to this size. */
function writeModel(path, bytes) {
  const endings = Array.from({ length: VOCABULARY - BASE_TOKENS.length }, (_, index) => index.toString(36));
  const [stem, zeros] = [tokenOf(' word'), new Array(WIDTH).fill(0)];
  const model = llamaGguf({
    tokens: BASE_TOKENS.concat(endings.map((ending) => stem + ending)),
    merges: endings.map((ending) => `${stem} ${ending}`),
    contextLength: 4096,
    template: chatTemplate(),
    embed: () => zeros.with(0, 1),
    // Only the long tokens are likely, since a lone byte may be no text.
    unembed: (token) => (token.startsWith(stem) ? zeros : zeros.with(0, -10)),
    layer: () => zeros,
  });
  const [hash, filler] = [createHash('sha256'), randomBytes(2 ** 24)];
  let size = 0;
  mkdirSync(dirname(path), { recursive: true });
  for (let part = model; part.length > 0; part = filler.subarray(0, Math.max(0, bytes - size))) {
    appendFileSync(path, part);
    hash.update(part);
    size += part.length;
  }
  return { role: 'weights', name: NAME, size, digest: hash.digest('hex') };
}

async function byCurl(hub, { digest }) {
  const folder = tempDir('curl');
  const time = await timed(async () => {
    const script = `curl -fsS --noproxy '*' -o file "$0" && sha256sum file`;
    const { stdout, stderr } = await run('sh', ['-c', script, hub.url + FILE_PATH], { cwd: folder.path });
    if (!stdout.startsWith(digest)) throw new Error(`curl and sha256sum printed "${stdout}${stderr}"`);
  });
  await folder.remove();
  return time;
}

/** From the gate's start. `ms` ends when the file is stored and hashed, and `readyMs` and the peak after its trial. */
async function byGate(hub, file) {
  const router = await createLlamaServer({ files: { 'presets.ini': '' }, args: ['--models-preset', 'presets.ini'] });
  await router.start();
  const model = pinOf(writeLock([file]), { delivery: { repositories: [`hf://${REPOSITORY}@${COMMIT}`] } });
  const began = performance.now();
  const upstream = { url: router.url, store: router.dir };
  const gate = await startGate(upstream, { backend: LLAMA_BACKEND, model }, [], { env: { HF_ENDPOINT: hub.url } });
  const peakMib = watchPeakMib(gate.pid);
  const report = async () => (await (await fetch(gate.url + DELIVERY_PATH)).json()).pins[0];
  async function until(what, holds) {
    const isOver = (pin) => (pin.error || holds(pin)) && pin;
    const { error } = await waitFor(what, async () => isOver(await report()), LIMIT_MS);
    if (error) throw new Error(`the delivery failed: ${error.message}`);
    return performance.now() - began;
  }
  // The report counts bytes until the stored file has been hashed.
  const isStored = () => existsSync(router.path(`modelpin/blobs/sha256-${file.digest}`));
  const ms = await until('the download', ({ bytesTotal }) => bytesTotal === undefined && isStored());
  const readyMs = await until('the trial', ({ state }) => state === 'Converged');
  const result = { ms, readyMs, peakMib: peakMib() };
  await Promise.all([gate.stop(), router.stop()]);
  return result;
}
