import { expect, vi } from 'vitest';
import { waitFor } from '../../scripts/lab/wait.ts';
import { startGateOn } from './gate.ts';
import { done, startScripted } from './scripted-ollama.ts';

/** A gate before a server that answers a prompt when the test says so. `at` waits for the prompts that it has now. */
export async function startHeldGate(resources, options, script) {
  const open = new Map();
  function answer(exchange) {
    const name = exchange.body.prompt ?? exchange.body.messages.at(-1).content;
    if (name === 'warm') return exchange.end(done());
    open.set(name, exchange);
    exchange.response.on('close', () => open.get(name) === exchange && open.delete(name));
  }
  const ollama = await startScripted({ answer, ...script });
  const keys = { chat: 'chat-key', night: 'night-key', app: 'app-key' };
  const gate = await startGateOn(ollama.url, resources, { keys, ...options });
  await gate.generate({ prompt: 'warm' });
  const at = (...names) => vi.waitFor(() => expect([...open.keys()].sort()).toEqual(names.sort()), 10_000);
  async function finish(name, fields) {
    const exchange = await waitFor(`the prompt ${name}`, () => open.get(name));
    open.delete(name);
    exchange.end(done({ response: name, ...fields }));
  }
  const ask = (prompt, caller, body) => gate.generate({ prompt, ...body }, caller);
  return { ollama, gate, keys, open, at, finish, ask };
}
