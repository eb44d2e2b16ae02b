// A frozen server and a slow one are equally silent. The first has to be left, and the second waited for.

import { setTimeout as sleep } from 'node:timers/promises';
import { DIALECT_TABLE } from '../support/dialect-table.ts';
import { clientFor, timed } from './client.ts';
import { seconds } from './report.ts';
import { tableOf } from './storm/fleet.ts';
import { SLOW_TOKENS } from './stub.ts';
import { startStubThread } from './stub-thread.ts';
import { startSubject } from './subject.ts';

/** Past the 300 s at which Node's and undici's defaults give up. */
const LATE_MS = 330_000;
const TOKEN_MS = 60_000;

/** Freezes the first choice before a request's check, and again while it computes the answer. */
export async function leaveFrozen({ dist, report, frozenMs }, fleet) {
  report.section('A frozen Ollama');
  const [first] = fleet.backends;
  for (const [moment, delayMs] of [['before the request'], ['while it computes', 30]]) {
    const subject = await startSubject(dist, tableOf(fleet));
    const client = clientFor(subject);
    // A long answer keeps the first one busy until it is frozen. Only the wait for the frozen one is to be timed.
    const ask = (name, num_predict) => {
      const body = { model: 'tiny', prompt: 'hello', stream: false, options: { num_predict, stop: ['~'] } };
      return timed(() => client.call('/api/generate', body, { headers: { 'modelpin-prefer': name } }), 60_000);
    };
    for (const { name } of fleet.backends) await ask(name, 1);

    if (!delayMs) first.ollama.freeze();
    const asking = ask(first.name, delayMs ? 1000 : 1);
    if (delayMs) await sleep(delayMs).then(first.ollama.freeze);
    const frozenAt = performance.now();
    const { status, headers, body, ended } = await asking;
    first.ollama.thaw();

    const ms = ended - frozenAt - (body?.total_duration ?? 0) / 1e6;
    const moved = status === 200 && headers['modelpin-backend'] !== first.name;
    report.require(moved && ms < frozenMs, `frozen ${moment}: ${moved ? 'left' : 'not left'} after ${seconds(ms)}`);
    client.close();
    await subject.stop();
  }
}

function outcomeOf({ completed, text, code, lost, hung }) {
  if (completed && text === 'ok') return 'ok';
  return code ?? lost ?? (hung ? 'hung' : 'a wrong answer');
}

/** Sets off a request in every generating dialect. What this returns waits for them. */
export async function beginLongWait({ dist, report }) {
  const stub = await startStubThread({ lateMs: LATE_MS, tokenMs: TOKEN_MS });
  const subject = await startSubject(dist, stub.resources);
  const client = clientFor(subject);
  const rows = DIALECT_TABLE.filter(({ embeds }) => !embeds);
  const waits = rows.map(({ send }) => timed(() => send(client, { model: 'late' }), LATE_MS + 60_000));

  const slow = timed(() => client.call('/api/generate', { model: 'slow', prompt: 'hello' }), LATE_MS + 60_000);
  return async () => {
    const outcomes = (await Promise.all(waits)).map(outcomeOf);
    const failures = outcomes.filter((outcome) => outcome !== 'ok');
    const causes = failures.length > 0 ? `; the rest: ${[...new Set(failures)].join(', ')}` : '';
    report.section(`A live server that takes ${seconds(LATE_MS)} to its first byte`);
    report.require(
      failures.length === 0,
      `waited for by ${rows.length - failures.length} of ${rows.length} kinds of call${causes}`,
    );
    const { lines = [] } = await slow;
    const tokens = lines.filter(({ response }) => response === 'word ').length;
    report.require(
      tokens === SLOW_TOKENS && lines.at(-1).done === true,
      `${tokens} of ${SLOW_TOKENS} tokens came from one that takes ${seconds(TOKEN_MS)} for each token`,
    );
    client.close();
    await subject.stop();
    await stub.stop();
  };
}
