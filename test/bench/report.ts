const figure = (value) => (value === undefined ? '' : Number(value.toPrecision(3)).toLocaleString('en'));

/** Each as `[measure, value]`, for the parts that were run. */
function measures({
  proxies,
  streams,
  start,
  firstToken,
  affinity,
  gate,
  slots,
  download,
  layers,
  pins,
  llama,
  operator,
}) {
  const rows = [];
  const ratio = (part, base, key, own = 'modelpin') => part[own][key] / part[base][key];
  for (const base of ['nginx', 'baseline', 'baseline, same flags'].filter((name) => proxies?.[name])) {
    rows.push(
      [`Requests/s at 32 connections, over those of: ${base}`, ratio(proxies, base, 'perSecond')],
      [`Median latency at 1 connection, over that of: ${base}`, ratio(proxies, base, 'medianMs')],
    );
  }
  for (const base of ['baseline', 'baseline, to a gate'].filter((name) => proxies?.[name])) {
    rows.push([
      `Requests/s to a gate, over those of: ${base}`,
      ratio(proxies, base, 'perSecond', 'modelpin, to a gate'),
    ]);
  }
  if (proxies) {
    rows.push([
      "The front proxy's requests/s, over a sidecar's before a gate",
      ratio(proxies, 'modelpin, to a gate', 'perSecond', 'front proxy, to a gate'),
    ]);
  }
  for (const peer of ['Portkey', 'LiteLLM'].filter((name) => proxies?.[name])) {
    rows.push([
      `Requests/s on the OpenAI API, over ${peer}'s`,
      ratio(proxies, peer, 'perSecond', 'modelpin, OpenAI API'),
    ]);
  }
  if (start) rows.push(['Start to ready, over `node -e 0`', ratio(start, 'node', 'ms')]);
  if (streams) rows.push(["Streamed tokens/s, over nginx's", ratio(streams, 'nginx', 'tokensPerSecond')]);
  if (firstToken) rows.push(['Time to first token, over a direct call', ratio(firstToken, 'direct', 'ms')]);
  for (const [scene, times] of Object.entries(affinity ?? {})) {
    rows.push([`First token, over a random choice: ${scene}`, ratio(times, 'random', 'ms')]);
  }
  if (gate) {
    const { backlog, shares, embedding, swaps, firstToken, hashing, idleMib, large } = gate;
    for (const [name, where] of [
      ['modelpin', 'through the gate'],
      ['direct', 'on bare Ollama'],
    ]) {
      rows.push(
        [`A chat behind 60 requests, over one alone: ${where}`, backlog[name].behindMs / backlog[name].aloneMs],
        [`The busier caller's share of the time, %: ${where}`, shares[name].percent],
      );
    }
    rows.push(
      ['An embedding among 200 models, through sidecar and gate, over a direct call', ratio(embedding, 'direct', 'ms')],
      ...Object.entries(swaps).map(([order, times]) => [
        `Two models ${order}, with room for one, over direct calls`,
        ratio(times, 'direct', 'ms'),
      ]),
      ["Large vocabulary: the busier caller's share of the time, %", large.shares.modelpin.percent],
      ['Large vocabulary: an embedding, over a direct call', ratio(large.embedding, 'direct', 'ms')],
      ...Object.entries(large.swaps).map(([order, times]) => [
        `Large vocabulary: two models ${order}, over direct calls`,
        ratio(times, 'direct', 'ms'),
      ]),
      ['First token through sidecar and gate, over a direct call', ratio(firstToken, 'direct', 'ms')],
      ["Hashing, over `sha256sum`'s time", ratio(hashing, 'sha256sum', 'ms')],
      ["The gate's memory when idle, MiB", idleMib],
    );
  }
  for (const [server, { atOnce, idle, firstToken, background, agents }] of Object.entries(slots ?? {})) {
    const slower = ({ behindMs, idleMs }) => behindMs / idleMs;
    const measured = [
      ['requests at once on 16 slots', atOnce?.modelpin.count],
      ['from one queued answer to the next, ms', idle?.modelpin.ms],
      ['the same, bare', idle?.direct.ms],
      ["a chat's first token behind background answers, over idle", firstToken && slower(firstToken.modelpin)],
      ['the same, bare', firstToken && slower(firstToken.direct)],
      [
        'background rate with a chat every ten answers',
        background && background.modelpin.aloneMs / background.modelpin.withChatsMs,
      ],
      ['prompt tokens evaluated for four agents, over bare', agents && ratio(agents, 'direct', 'tokens')],
    ];
    for (const [name, value] of measured) if (value !== undefined) rows.push([`${server}: ${name}`, value]);
  }
  if (download) {
    rows.push(
      ["Delivering 2 GB, over `ollama pull`'s time", ratio(download.large, 'pull', 'ms')],
      ["The gate's peak memory for 2 GB, MiB", download.large.modelpin.peakMib],
      ["The gate's peak memory for 200 MB, MiB", download.small.modelpin.peakMib],
    );
  }
  for (const [way, times] of Object.entries(layers ?? {})) {
    rows.push([`\`sync --store\` of 1,172 layers, over \`ollama pull\`'s time: ${way}`, ratio(times, 'pull', 'ms')]);
  }
  if (pins) {
    rows.push(
      [
        "The gate's and Ollama's processor time for 200 pins, over that for 20",
        ratio(pins, 'few', 'cpuSeconds', 'many'),
      ],
      ["The gate's alone", ratio(pins, 'few', 'gateSeconds', 'many')],
      ['Seconds until the first of 200 pins serves', pins.many.firstSeconds],
      ['Seconds until the last does', pins.many.seconds],
    );
  }
  if (llama) {
    const { newPrompt, cachedPrompt, throughput, fastThroughput, download: file } = llama;
    const [tokens, size] = [Math.round(newPrompt.direct.promptTokens), `${figure(file.megabytes)} MB`];
    rows.push(
      [`First token of a new prompt of ${tokens} tokens, over bare llama-server's`, ratio(newPrompt, 'direct', 'ms')],
      ["First token of a short cached prompt, over bare llama-server's", ratio(cachedPrompt, 'direct', 'ms')],
      ['What the gate adds to that, ms', cachedPrompt.modelpin.ms - cachedPrompt.direct.ms],
      ["Tokens/s of eight clients, over bare llama-server's", ratio(throughput, 'direct', 'tokensPerSecond')],
      ['The same on a one-layer model', ratio(fastThroughput, 'direct', 'tokensPerSecond')],
      [`Downloading and hashing ${size} for a router, over \`curl\` and \`sha256sum\``, ratio(file, 'curl', 'ms')],
      ['The same until the model has answered its trial', file.modelpin.readyMs / file.curl.ms],
      ["The gate's peak memory until then, MiB", file.modelpin.peakMib],
    );
  }
  if (operator) {
    const { full, tenth } = operator;
    rows.push(
      ['Seconds until 1,000 models are delivered and Ready', full.seconds],
      ["The operator's peak memory, MiB", full.peakMib],
      ['Its writes at rest', full.writesAtRest],
      ['Its CPU time, over that for a tenth of the models', full.cpuSeconds / tenth.cpuSeconds],
    );
  }
  return rows;
}

function table(header, rows) {
  return [header, header.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`).join('\n');
}

export function markdown(results) {
  const figures = measures(results).map(([measure, value]) => [measure, figure(value)]);
  const proxies = Object.entries(results.proxies ?? {}).map(([name, row]) => [
    name,
    ...['perSecond', 'cpuMicros', 'medianMs', 'idleMib', 'loadedMib'].map((key) => figure(row[key])),
  ]);
  return [
    table(['Measure', 'Result'], figures),
    ...(proxies.length > 0
      ? [table(['Proxy', 'Requests/s', 'CPU µs each', 'Latency, ms', 'Idle, MiB', 'Loaded, MiB'], proxies)]
      : []),
  ].join('\n\n');
}

const PANELS = [
  ['Requests a second', 'perSecond'],
  ['Median latency, ms', 'medianMs'],
  ['Memory under load, MiB', 'loadedMib'],
];

/** One bar for each proxy, in three panels. */
export function chart(proxies) {
  const rows = Object.entries(proxies);
  const y = (index) => 44 + index * 28;
  const text = (x, top, content, more = '') =>
    `<text x="${x}" y="${top}"${more}>${content.replace(/[<&]/g, ' ')}</text>`;
  const names = rows.map(([name], index) => text(160, y(index) + 14, name, ' text-anchor="end"'));
  const panels = PANELS.flatMap(([title, key], column) => {
    const left = 172 + column * 240;
    const most = Math.max(...rows.map(([, row]) => row[key] ?? 0));
    const bars = rows.flatMap(([name, row], index) => {
      const width = Math.max(1, Math.round((170 * (row[key] ?? 0)) / most));
      const fill = name.startsWith('modelpin') ? '#1f6feb' : '#9aa4af';
      return [
        `<rect x="${left}" y="${y(index)}" width="${width}" height="20" fill="${fill}"/>`,
        text(left + width + 6, y(index) + 14, figure(row[key])),
      ];
    });
    return [text(left, 28, title, ' font-weight="bold"'), ...bars];
  });
  const size = `width="900" height="${y(rows.length) + 8}"`;
  const parts = ['<title>Proxies side by side</title>', `<rect ${size} fill="white"/>`, ...names, ...panels];
  return `<svg xmlns="http://www.w3.org/2000/svg" ${size} font-family="sans-serif" font-size="13">\n${parts.join('\n')}\n</svg>\n`;
}
