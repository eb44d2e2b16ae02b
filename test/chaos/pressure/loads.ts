import { connect } from 'node:net';
import { timed } from '../client.ts';
import { CARD_BYTES } from '../stub.ts';
import { bodyFor, ENTRANCES, FILLINGS, hello, nested, STREAMING, streamed } from './bodies.ts';
import { crowdingLoads } from './crowding.ts';
import { abandonPipelines, fullSpeed, hogSlots, stalledStreams, unreadStdout } from './readers.ts';
import { deliver, firstOutcome, HUNG_MS } from './send.ts';

const MIB = 2 ** 20;
const entrancesOf = (isGate) => Object.keys(ENTRANCES).filter((entrance) => !isGate || entrance !== 'socket');
const FULL = ['ok', 'busy', 'body_too_large'];
const MAX_ROUNDS = 20;

const send = (client, entrance, body) => timed(() => deliver(client, entrance, body), HUNG_MS);
const toEach = (client, entrances, bodyOf) => entrances.map((entrance) => send(client, entrance, bodyOf(entrance)));

/** The fifty go each way in, in equal runs. Which is first decides who gets the memory, so the long form gives each a turn. */
function fiftyBodies(filling, bytes, { long, seed, isGate }) {
  const all = entrancesOf(isGate);
  return {
    name: `50 bodies of ${bytes / MIB} MiB: ${filling}`,
    allowed: FULL,
    // Built before the clock starts.
    prepare: () => all.map((entrance) => [entrance, bodyFor(entrance, FILLINGS[filling], bytes)]),
    async run({ client }, bodies) {
      const results = [];
      for (let first = 0; first < (long ? all.length : 1); first++) {
        const order = Array.from(
          { length: 50 },
          (_, at) => bodies[(seed + first + Math.floor((at * all.length) / 50)) % all.length],
        );
        results.push(...(await Promise.all(order.map(([entrance, body]) => send(client, entrance, body)))));
      }
      return results;
    },
  };
}

/** Far more than the subject takes. */
function* unending() {
  yield '{"model":"tiny","prompt":"';
  const piece = Buffer.alloc(MIB, 'x');
  for (let count = 0; count < 256; count++) yield piece;
}

/** Node's own client would send millions of chunks too slowly. */
async function sendBytewise({ port, head }) {
  const chunked = (text) => text.replace(/./g, '1\r\n$&\r\n');
  const socket = connect(port, '127.0.0.1').on('error', () => {});
  socket.write(head('POST /api/generate', 'Transfer-Encoding: chunked'));
  socket.write(chunked('{"model":"tiny","stream":false,"prompt":"'));
  socket.write(chunked('x').repeat(4 * MIB));
  socket.write(`${chunked('"}')}0\r\n\r\n`);
  const outcome = await firstOutcome(socket);
  socket.destroy();
  return { outcome };
}

function runaway(name, model) {
  return {
    name,
    allowed: ['answer_too_large', 'busy'],
    run: ({ client, isGate }) =>
      Promise.all([
        ...toEach(client, entrancesOf(isGate), (entrance) => hello(entrance, model)),
        ...toEach(client, STREAMING, (entrance) => Buffer.from(JSON.stringify(streamed(entrance, model)))),
      ]),
  };
}

/** Reads all of the card, so that one which was cut short does not pass. */
async function showVerbose(client) {
  const response = await client.open('/api/show', { model: 'tiny', verbose: true });
  let bytes = 0;
  for await (const chunk of response) bytes += chunk.length;
  return { outcome: response.headers['modelpin-error'] ?? (bytes >= CARD_BYTES ? 'ok' : 'a short card') };
}

/** The loads share one budget, so any may find it full. Those in `repeated` go on for as long as the rest do. */
function together(name, loads, repeated = []) {
  const all = [...loads, ...repeated];
  return {
    name,
    combined: true,
    prepare: () => new Map(all.map((load) => [load, load.prepare?.()])),
    async run(lab, prepared) {
      const runOne = async (load) =>
        (await load.run(lab, prepared.get(load))).map((result) => ({
          ...result,
          load: load.name,
          allowed: [...(result.allowed ?? load.allowed), 'busy'],
        }));
      let over = false;
      const first = Promise.all(loads.map(runOne)).finally(() => {
        over = true;
      });
      const again = async (load) => {
        const results = [];
        for (let round = 0; round < MAX_ROUNDS && !over; round++) results.push(...(await runOne(load)));
        return results;
      };
      return (await Promise.all([first, ...repeated.map(again)])).flat(2);
    },
  };
}

/** Every other load comes from the second key. Past the bound on connections, the heaviest caller's are closed. */
function fromTwoKeys(name, loads) {
  const dealt = loads.map((load, at) => ({
    ...load,
    async run(lab, prepared) {
      const results = await load.run(at % 2 ? { ...lab, client: lab.second, second: lab.client } : lab, prepared);
      return results.map((result) => ({ ...result, allowed: [...(result.allowed ?? load.allowed), 'lost'] }));
    },
  }));
  // Two halves are the whole budget, of which only small requests have a part kept for them.
  return { ...together(name, dealt), fillsBudget: true };
}

/** `run` gives the result of each request, and `allowed` the outcomes that they may have. */
export function loadsFor(options) {
  const { long, isGate } = options;
  const entrances = entrancesOf(isGate);
  const oneTurn = { ...options, long: false };
  const fillings = long ? Object.keys(FILLINGS) : ['ASCII text with one emoji', 'empty objects'];
  // At 30 MiB these are refused unparsed. Smaller ones get in, and cost far more.
  const parsed = long ? ['empty messages', 'empty objects', 'distinct keys'] : ['empty messages'];
  const large = (turns) => fillings.map((filling) => fiftyBodies(filling, 30 * MIB, turns));
  const stalled = {
    name: '1,000 stalled streams',
    // At a gate, the unread ones take their caller past its half until they are dropped.
    allowed: isGate ? ['ok', 'busy'] : ['ok'],
    run: (lab) => stalledStreams(lab, long ? 1000 : 60),
  };
  const rest = [
    ...parsed.map((filling) => fiftyBodies(filling, 4 * MIB, oneTurn)),
    {
      name: 'bodies that never end',
      allowed: ['body_too_large', 'busy'],
      run: ({ client }) => Promise.all(toEach(client, entrances, unending)),
    },
    long && {
      name: 'bodies that stop halfway',
      allowed: ['invalid_request'],
      run: ({ client }) => Promise.all(toEach(client, entrances, () => ['{"model":"tiny","prompt":"'])),
    },
    {
      name: 'JSON nested a million deep',
      allowed: ['invalid_request'],
      run: ({ client }) => Promise.all(toEach(client, entrances, (entrance) => bodyFor(entrance, nested, 1_000_000))),
    },
    long && {
      name: 'a body of 4 MiB in chunks of one byte',
      allowed: ['ok'],
      run: async ({ client }) => [await timed(() => sendBytewise(client), HUNG_MS)],
    },
    long && {
      name: '16 whole answers of a million tokens',
      // They grow side by side, and together are 80 MB, which is more than the budget has for large requests.
      allowed: ['ok', 'busy'],
      run: ({ client }) =>
        Promise.all(toEach(client, Array(16).fill('/api/chat'), (entrance) => hello(entrance, 'lengthy'))),
    },
    runaway('a backend that streams without end', 'endless'),
    runaway('a backend that sends no newline', 'unbroken'),
    {
      name: '16 streams at full speed',
      allowed: ['ok'],
      run: (lab) => fullSpeed(lab, long ? 10_000 : 1500),
    },
  ].filter(Boolean);
  // The short form has these only in combination.
  const lesser = [
    {
      name: `16 verbose shows of a ${CARD_BYTES / MIB} MiB card`,
      allowed: ['ok'],
      run: ({ client }) => Promise.all(Array.from({ length: 16 }, () => timed(() => showVerbose(client), HUNG_MS))),
    },
    { name: 'pipelined requests, abandoned', allowed: ['ok'], run: abandonPipelines },
    { name: 'clients that stop reading while others wait', allowed: ['ok', 'dropped'], run: hogSlots },
    { name: 'an unread stdout', allowed: ['ok'], run: unreadStdout },
  ];

  const costliest = fiftyBodies('ASCII text with one emoji', 30 * MIB, oneTurn);
  const crowding = crowdingLoads(options);
  const some = together('several loads at once', [stalled, costliest, ...lesser]);
  if (!long) return isGate ? [...crowding, some] : [...large(options), ...rest, ...crowding, some];
  const earlier = [stalled, ...large(oneTurn), ...rest, ...lesser];
  const combinable = crowding.filter(({ alone }) => !alone);
  return [
    stalled,
    ...large(options),
    ...rest,
    ...lesser,
    ...crowding,
    together('1,000 stalled streams beside large bodies', [stalled], [costliest, rest[0]]),
    ...(isGate
      ? [
          together('all loads at once, from one key', earlier),
          fromTwoKeys('all loads at once, from two keys and strangers', [...earlier, ...combinable]),
        ]
      : [together('all loads at once', [...earlier, ...combinable])]),
  ];
}
