// Each proxy on one core, over a stub: requests a second, latency, memory, and streamed tokens a second.
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { tempDir } from '../../scripts/lab/cleanup.ts';
import { run } from '../../scripts/lab/process.ts';
import { toolPath } from '../../scripts/lab/tools.ts';
import { ROOT } from '../../scripts/launcher/paths.js';
import { cores, cpuSeconds, inRounds, memoryMib } from './measure.ts';
import { startLiteLlm, startPortkey } from './peers.ts';
import { STREAM_TOKENS, startGate, startPlainProxy, startSidecar, startStub } from './servers.ts';

const CONNECTIONS = 32;
/** On one core, V8 takes this long to compile the hot code. */
const WARM_UP_SECONDS = 20;
const OPENAI = '/v1/chat/completions';
/** Results are kept by name, so no further peer may take one of these. */
export const OWN_SUBJECTS = [
  'nginx',
  'modelpin',
  'modelpin, OpenAI API',
  'modelpin, to a gate',
  'modelpin and a gate',
  'front proxy, to a gate',
  'baseline',
  'baseline, same flags',
  'baseline, to a gate',
  'Portkey',
  'LiteLLM',
];
const HEADERS = { 'content-type': 'application/json', authorization: 'Bearer none' };

function body(stream) {
  const frame = (content) => JSON.stringify({ model: 'tiny', stream, messages: [{ role: 'user', content }] });
  return frame('Why is the sky blue? '.repeat(60).slice(0, 1024 - frame('').length));
}

/** Why a further peer cannot be measured, if it fails the request that wrk will send. */
export async function whyUnfit(url) {
  const request = { method: 'POST', headers: HEADERS, body: body(false), redirect: 'manual' };
  try {
    const response = await fetch(url, { ...request, signal: AbortSignal.timeout(10_000) });
    const text = await response.text();
    return response.ok ? undefined : `it answered ${response.status} ${JSON.stringify(text.slice(0, 200))}`;
  } catch (error) {
    return error.cause?.message || error.cause?.code || error.message;
  }
}

/** One run of wrk. A proxy is not fast for failing, so any error ends the benchmark. */
async function load({ name, url, path, headers = {} }, { connections, seconds, stream = false }) {
  const folder = tempDir('wrk');
  const script = join(folder.path, 'post.lua');
  const report = `function done(summary, latency)
    local e = summary.errors
    io.write(string.format('{"requests":%d,"micros":%d,"median":%d,"errors":%d}', summary.requests, summary.duration,
      latency:percentile(50), e.connect + e.read + e.write + e.status + e.timeout))
  end`;
  writeFileSync(script, `wrk.method = "POST"\nwrk.body = [==[${body(stream)}]==]\n${report}`);
  const fields = Object.entries({ ...HEADERS, ...headers });
  const flags = [
    '-t1',
    `-c${connections}`,
    `-d${seconds}s`,
    '--timeout=30s',
    '-s',
    script,
    ...fields.flatMap((pair) => ['-H', pair.join(': ')]),
  ];
  const { stdout, stderr } = await run('taskset', ['-c', `${cores().load}`, toolPath('wrk'), ...flags, url + path]);
  await folder.remove();
  const { requests, micros, median, errors } = JSON.parse(/{.*}$/.exec(stdout)?.[0] ?? '{}');
  if (!requests || errors > 0) throw new Error(`${name} failed under load:\n${stdout}${stderr}`);
  return { requests, perSecond: (requests / micros) * 1e6, medianMs: median / 1000 };
}

export async function measureProxies({ rounds, seconds, peers, baseline, others }) {
  const core = cores().proxy;
  const stub = await startStub(cores().load);
  // A real gate shares its core with wrk and the stub, and is then the limit. The stub of one shows the sidecar's own rate.
  const gateStub = await startStub(cores().load, { gate: true });
  const gate = await startGate(stub, {}, [], { core: cores().load, parallel: 8 });
  const before = ({ url }, ...build) => startSidecar(core, { backends: { gpu: { url, gate: {} } } }, ...build);
  const subjects = [
    { name: 'nginx', path: '/api/chat', ...(await startPlainProxy(core, stub)) },
    { name: 'modelpin', path: '/api/chat', ...(await before(stub)) },
    { name: 'modelpin, OpenAI API', path: OPENAI, ...(await before(stub)) },
    { name: 'modelpin, to a gate', path: '/api/chat', ...(await before(gateStub)) },
    {
      name: 'front proxy, to a gate',
      path: '/api/chat',
      ...(await before(gateStub, join(ROOT, 'dist/front-proxy.js'))),
    },
    { name: 'modelpin and a gate', path: '/api/chat', ...(await before(gate)) },
    ...(baseline ? [{ name: 'baseline', path: '/api/chat', ...(await before(stub, baseline)) }] : []),
    ...(baseline ? [{ name: 'baseline, same flags', path: '/api/chat', ...(await before(stub, baseline, ROOT)) }] : []),
    ...(baseline ? [{ name: 'baseline, to a gate', path: '/api/chat', ...(await before(gateStub, baseline)) }] : []),
    ...(peers ? [{ name: 'Portkey', path: OPENAI, ...(await startPortkey(core, stub)) }] : []),
    ...(peers ? [{ name: 'LiteLLM', path: OPENAI, ...(await startLiteLlm(core, stub)) }] : []),
    ...others.map(({ name, url }) => ({ name, url, path: '' })),
  ];
  await sleep(3000);
  for (const subject of subjects) subject.idleMib = subject.pid && memoryMib(subject.pid, 'RssAnon');
  for (const subject of subjects) await load(subject, { connections: CONNECTIONS, seconds: WARM_UP_SECONDS });

  const results = await inRounds(rounds, subjects, async (subject) => {
    const { pid, idleMib } = subject;
    const samples = [];
    const sampler = pid && setInterval(() => samples.push(memoryMib(pid, 'RssAnon')), 100);
    const cpuBefore = pid && cpuSeconds(pid);
    const { requests, perSecond } = await load(subject, { connections: CONNECTIONS, seconds });
    const cpuMicros = pid && ((cpuSeconds(pid) - cpuBefore) / requests) * 1e6;
    clearInterval(sampler);
    // A slow proxy is still working off the requests that wrk left behind.
    await sleep(1000);
    const { medianMs } = await load(subject, { connections: 1, seconds: Math.ceil(seconds / 2) });
    return { perSecond, medianMs, ...(pid && { cpuMicros, idleMib, loadedMib: Math.max(...samples) }) };
  });
  await Promise.all([stub, gateStub, gate, ...subjects].map((server) => server.stop?.()));
  return results;
}

export async function measureStreams({ rounds, seconds }) {
  const stub = await startStub(cores().load, { streams: true });
  const subjects = [
    { name: 'nginx', path: '/api/chat', ...(await startPlainProxy(cores().proxy, stub)) },
    {
      name: 'modelpin',
      path: '/api/chat',
      ...(await startSidecar(cores().proxy, { backends: { gpu: { url: stub.url } } })),
    },
  ];
  const options = { connections: 8, seconds, stream: true };
  for (const subject of subjects) {
    // wrk reads no body, and a broken stream is a 200 too.
    const lines = (await (await fetch(subject.url + subject.path, { method: 'POST', body: body(true) })).text())
      .trim()
      .split('\n');
    if (lines.join().split(' word').length !== STREAM_TOKENS + 1 || !JSON.parse(lines.at(-1)).done)
      throw new Error(`${subject.name} broke a stream`);
    await load(subject, options);
  }
  const results = await inRounds(rounds, subjects, async (subject) => ({
    tokensPerSecond: (await load(subject, options)).perSecond * STREAM_TOKENS,
  }));
  await Promise.all([stub, ...subjects].map((server) => server.stop()));
  return results;
}
