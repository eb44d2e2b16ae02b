// Records a real Ollama's replies into test/fixtures, for test/integration/recorded.test.ts to replay.
import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { request } from 'undici';
import { ROOT } from '../launcher/paths.js';
import { type Ollama, startOllama } from './ollama.ts';
import { type Case, casesOf, createModels } from './ollama-cases.ts';
import { run } from './process.ts';

interface Reply {
  status: number;
  type: string;
  body: string;
}

async function record(ollama: Ollama, { path, body, killsRunner, prepare }: Case): Promise<Reply> {
  await prepare?.(ollama);
  const send = (fields: object = {}) =>
    request(ollama.url + path, body && { method: 'POST', body: JSON.stringify({ ...body, ...fields }) });

  let runners: number[] = [];
  if (killsRunner) {
    // Loaded and looked up beforehand, as the whole answer takes only a moment.
    await (await send({ messages: [] })).body.dump();
    runners = (await run('pgrep', ['-P', String(ollama.pid())])).stdout.trim().split('\n').map(Number).filter(Boolean);
  }
  const response = await send();
  for (const pid of runners) process.kill(pid, 'SIGKILL');

  const lines = (await response.body.text()).replaceAll(ollama.store, '/models').split(/(?<=\n)/);
  // How many tokens got out before the kill is chance.
  if (killsRunner) lines.splice(1, lines.length - 2);
  return { status: response.statusCode, type: String(response.headers['content-type']), body: lines.join('') };
}

const ollama = await startOllama();
await createModels(ollama);
const replies: Record<string, Reply> = {};
for (const [name, recorded] of casesOf(ollama.version)) replies[name] = await record(ollama, recorded);
await ollama.stop();

const folder = join(ROOT, 'test/fixtures/ollama');
const file = join(folder, `${ollama.version}.json`);
await mkdir(folder, { recursive: true });
await writeFile(file, `${JSON.stringify(replies, null, 2)}\n`);
console.log(`Recorded ${Object.keys(replies).length} replies in ${file}`);
