import { setTimeout as sleep } from 'node:timers/promises';
import { waitFor } from '../../../scripts/lab/wait.ts';
import { tally } from '../../support/sidecar.ts';
import { clientFor, timed } from '../client.ts';
import { watchLeftovers } from '../leftovers.ts';
import { listed, mebibytes, seconds } from '../report.ts';
import { COPIES } from '../stub.ts';
import { startStubThread } from '../stub-thread.ts';
import { KEYS, startGateSubject, startSubject } from '../subject.ts';
import { loadsFor } from './loads.ts';
import { HUNG_MS } from './send.ts';

/** Generous, as the machine may be busy. The times themselves are reported. */
const SLOW_MS = 30_000;
const MAX_BYSTANDERS = 20_000;
const SMALL = { prompt: 'hello', pauseMs: 50 };
const LARGE = { prompt: 'x'.repeat(2 ** 20), pauseMs: 250 };
/** Each on a new connection, which has to get in too. */
const DIALLING = { ...LARGE, headers: { connection: 'close' } };

export async function pressure(options) {
  const { report, load } = options;
  const plans = ['sidecar', 'gate'].map((program) => {
    const loads = loadsFor({ ...options, isGate: program === 'gate' });
    return [program, loads.filter(({ name }) => load.some((text) => `${program}: ${name}`.includes(text)))];
  });
  const chosen = plans.filter(([, loads]) => loads.length > 0);
  if (chosen.length === 0) report.require(false, `no load has "${load.join('" or "')}" in its name`);
  for (const [program, loads] of chosen) await press(options, program, loads);
}

/** One process takes every load in turn, so that what one leaves behind counts against the next. */
async function press({ dist, report }, program, loads) {
  const isGate = program === 'gate';
  const stub = await startStubThread({ copies: isGate ? COPIES : 0 });
  async function start() {
    const started = await (isGate ? startGateSubject : startSubject)(dist, stub.resources);
    return [started, await watchLeftovers(started, isGate ? stub.closeIdle : undefined)];
  }
  let [subject, requireNoLeftovers] = await start();
  const { memoryLimit, memoryFlags } = subject;
  report.section(`Pressure on a ${program}, against a limit of ${mebibytes(memoryLimit)} (${memoryFlags.join(' ')})`);

  for (const { name, allowed, combined, fillsBudget, maxStallMs = Number.POSITIVE_INFINITY, prepare, run } of loads) {
    const prepared = prepare?.();
    const clients = [KEYS.first, KEYS.second, KEYS.bystander, undefined].map((key) =>
      clientFor(subject, isGate ? key : undefined),
    );
    const [client, second, bystander, stranger] = clients;
    subject.resetPeak();
    // Node accepts one connection a turn, so behind a flood and every other load at once a new one waits too long.
    const askers = (isGate ? [SMALL, fillsBudget ? LARGE : DIALLING] : [SMALL]).map((kind) =>
      askMeanwhile(bystander, subject, kind),
    );
    const served = () => Promise.all(askers.map(({ askedAgain }) => askedAgain()));
    const [began, logged] = [performance.now(), subject.output().length];
    const results = await run({ client, second, stranger, served, stub, subject, isGate, dist }, prepared);
    const [small, large = []] = await Promise.all(askers.map(({ stop }) => stop()));
    for (const each of clients) each.close();
    if (subject.exit !== undefined) {
      report.require(false, `${name}: the ${program} died (${/FATAL.*/.exec(subject.output()) ?? subject.exit})`);
      await subject.stop();
      [subject, requireNoLeftovers] = await start();
      continue;
    }

    const failures = report.failures.length;
    const peak = subject.peakRss();
    const outcomes = results.map(({ outcome, lost }) => outcome ?? (lost ? 'lost' : 'hung'));
    const odd = results.findIndex(({ allowed: own = allowed }, at) => !own.includes(outcomes[at]));
    const failed = [...small, ...large.filter(({ code }) => !(fillsBudget && code === 'busy'))].filter(
      ({ status }) => status !== 200,
    );
    const most = (all, field) => all.reduce((longest, each) => Math.max(longest, each[field]), 0);
    const share = (all) => `${all.filter(({ status }) => status === 200).length} of ${all.length}`;
    report.require(
      peak < memoryLimit &&
        odd === -1 &&
        failed.length === 0 &&
        most([...(combined ? [] : results), ...small, ...large], 'ms') < SLOW_MS &&
        most(small, 'cpuMs') < maxStallMs,
      `${name} (${seconds(performance.now() - began)}): peak ${mebibytes(peak)}; ${listed(tally(outcomes))} within ${seconds(most(results, 'ms'))}; ` +
        `${share(small)} others served within ${seconds(most(small, 'ms'), 2)}, ` +
        `or ${seconds(most(small, 'cpuMs'), 2)} of the ${program}'s processor time` +
        (isGate ? `; ${share(large)} of 1 MiB` : ''),
    );
    if (odd !== -1) report.note(`${results[odd].load ?? name}: ${results[odd].lost ?? outcomes[odd]}`);
    const reasons = [
      ...subject
        .output()
        .slice(logged)
        .matchAll(/"reason":"([^"]+)"/g),
    ].map(([, reason]) => reason);
    if (report.failures.length > failures) report.note(`backends were left for: ${listed(tally(reasons))}`);
    const errors = failed.map(({ body, lost }) => body?.error ?? lost ?? 'hung');
    if (errors.length > 0) report.note(`the others got: ${listed(tally(errors))}`);
  }
  await requireNoLeftovers(report);
  await subject.stop();
  await stub.stop();
}

/** Requests of one kind, one after another, until `stop`. */
function askMeanwhile(client, subject, { prompt, pauseMs, headers }) {
  const results = [];
  let stopped = false;
  const body = Buffer.from(JSON.stringify({ model: 'tiny', prompt, stream: false }));
  const ask = () => client.call('/api/generate', body, { headers });
  const asking = (async () => {
    while (!stopped && results.length < MAX_BYSTANDERS) {
      const before = subject.cpuMs();
      results.push({ ...(await timed(ask, SLOW_MS)), cpuMs: subject.cpuMs() - before });
      await sleep(pauseMs);
    }
    return results;
  })();
  return {
    /** Resolves once a request that began after this call has ended. */
    askedAgain() {
      const since = performance.now();
      return waitFor("a bystander's request", () => results.at(-1)?.began > since, HUNG_MS);
    },
    stop() {
      stopped = true;
      return asking;
    },
  };
}
