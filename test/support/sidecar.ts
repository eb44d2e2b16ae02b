import { request } from 'undici';
import { onTestFinished } from 'vitest';
import { parseTable } from '../../core/table/table.ts';
import { createLogger } from '../../core/util/log.ts';
import { fileLocator } from '../../operator/compile/address.ts';
import { compileBackend } from '../../operator/compile/backend.ts';
import { compileModel } from '../../operator/compile/model.ts';
import { compileTable } from '../../operator/compile/table.ts';
import { DEFAULT_LIMITS } from '../../proxy/limits.ts';
import { startSidecar } from '../../sidecar/sidecar.ts';

export const DIGEST = 'a'.repeat(64);
export const OTHER_DIGEST = 'b'.repeat(64);

/**
 * The text of a table, by the real compiler. `backends` maps names to specs, where `address` stands in for what a
 * Service would compile to. A model is `tiny` on every backend, with a window of 4096, unless it says otherwise.
 */
export function tableText({ backends, model = {}, models = [model] }) {
  const resource = (name, spec) => ({ metadata: { name, namespace: 'ai' }, spec });
  const compiled = new Map(
    Object.entries(backends).map(([name, { address, ...spec }]) => [
      `ai/${name}`,
      address
        ? compileBackend(resource(name, { ...spec, service: { name } }), () => ({ value: address }))
        : compileBackend(resource(name, spec), fileLocator),
    ]),
  );
  const usual = { model: 'tiny', digest: DIGEST, backends: Object.keys(backends).map((name) => ({ name })) };
  return compileTable(
    models.map((spec, index) => {
      const pin = resource(`pin-${index}`, { ...usual, context: { tokens: 4096 }, ...spec });
      const result = compileModel(pin, (id) => compiled.get(id));
      if (result.problem?.reason === 'InvalidSpec') throw new Error(result.problem.message);
      return result;
    }),
  ).text;
}

/** A sidecar in this process, on free ports, stopped when the test ends. */
export async function startProxy(resources, { limits, ...options } = {}) {
  const logs = [];
  const sidecar = await startSidecar({
    table: resources && parseTable(tableText(resources)),
    port: 0,
    adminHost: '127.0.0.1',
    adminPort: 0,
    limits: { ...DEFAULT_LIMITS, ...limits },
    log: createLogger('debug', { write: (line) => logs.push(JSON.parse(line)) }),
    ...options,
  });
  onTestFinished(() => sidecar.stop(0));
  return {
    ...sidecar,
    ...clientOf(`http://127.0.0.1:${sidecar.port}`),
    logs,
    load: (next) => sidecar.state.load(parseTable(tableText(next))),
  };
}

/** Plain HTTP calls that send nothing they are not given. `body` is the only line, or a stream's last. */
export function clientOf(url) {
  const open = (path, body, { headers, signal, method = body === undefined ? 'GET' : 'POST' } = {}) => {
    const payload = typeof body === 'string' || body instanceof Uint8Array ? body : JSON.stringify(body);
    return request(url + path, { method, headers, signal, body: payload });
  };
  async function call(path, body, options) {
    const response = await open(path, body, options);
    const text = await response.body.text();
    const lines = String(response.headers['content-type']).includes('json')
      ? text
          .split('\n')
          .filter(Boolean)
          .map((line) => JSON.parse(line))
      : [];
    const { statusCode: status, headers } = response;
    return {
      status,
      headers,
      code: headers['modelpin-error'],
      backend: headers['modelpin-backend'],
      text,
      lines,
      body: lines.at(-1),
    };
  }
  const usual = { model: 'tiny', stream: false };
  return {
    url,
    open,
    call,
    generate: (body, options) => call('/api/generate', { ...usual, prompt: 'hello', ...body }, options),
    chat: (body, options) =>
      call('/api/chat', { ...usual, messages: [{ role: 'user', content: 'hello' }], ...body }, options),
  };
}

/** Runs `work` `count` times, at most `width` at once, and returns the results in order. */
export async function inParallel(count, width, work) {
  const results = [];
  let next = 0;
  const worker = async () => {
    for (let index = next++; index < count; index = next++) results[index] = await work(index);
  };
  await Promise.all(Array.from({ length: width }, worker));
  return results;
}

export function tally(values) {
  return Object.fromEntries([...Map.groupBy(values, String)].map(([value, all]) => [value, all.length]));
}
