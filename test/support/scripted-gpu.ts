import { onTestFinished, vi } from 'vitest';
import { done, startScripted, token } from './scripted-ollama.ts';
import { DIGEST } from './sidecar.ts';

/**
 * An Ollama with a GPU, for one model. Each load puts `room` percent of the model there, and a loaded model never moves.
 * `beforePrompt` and `afterPrompt` stand for what other clients do meanwhile.
 */
export async function startScriptedGpu(room, script = {}) {
  const gpu = { room, runner: undefined, loads: 0, answered: [], beforePrompt() {}, afterPrompt() {} };
  function load({ options }) {
    if (gpu.runner?.context_length === options.num_ctx) return 1e6;
    gpu.loads += 1;
    const sizes = { size: 1000, size_vram: gpu.room * 10 };
    gpu.runner = { name: 'tiny:latest', digest: DIGEST, ...sizes, context_length: options.num_ctx };
    return 5e9;
  }

  async function answer({ path, body, write, end, response }) {
    const inputs = body.input ?? body.prompt ?? body.messages ?? '';
    if (inputs.length === 0) {
      if (body.keep_alive === 0) gpu.runner = undefined;
      else load(body);
      const reason = body.keep_alive === 0 ? 'unload' : 'load';
      return end(done({ done_reason: reason, created_at: new Date().toISOString(), embeddings: [] }));
    }
    gpu.beforePrompt();
    const timings = { model: body.model, load_duration: load(body) };
    gpu.answered.push(gpu.runner.size_vram / 10);
    if (body.stream && gpu.streaming) {
      write(token('first'));
      await gpu.streaming(response);
    }
    if (body.keep_alive === 0) gpu.runner = undefined;
    gpu.afterPrompt();
    end(path === '/api/embed' ? { embeddings: [[1]], ...timings } : done({ response: 'ok', ...timings }));
  }

  const routes = { '/api/ps': ({ end }) => end({ models: gpu.runner ? [gpu.runner] : [] }) };
  const ollama = await startScripted({ answer, routes, ...script });
  const looks = () => ollama.requests.filter(({ path }) => path === '/api/ps').length;
  return Object.assign(gpu, { ollama, url: ollama.url, looks });
}

/** Stops `performance.now()`, by which measurements age, until the test ends. Returns what moves it on. */
export function stopClock() {
  let now = Math.ceil(performance.now());
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  return (ms) => {
    now += ms;
  };
}
