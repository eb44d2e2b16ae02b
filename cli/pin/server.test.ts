import { once } from 'node:events';
import { createServer } from 'node:http';
import { expect, onTestFinished, test } from 'vitest';
import { freePort } from '../../scripts/lab/ports.ts';
import { DIGEST } from '../../test/support/manifests.ts';
import { observe, serverUrl } from './server.ts';

async function serve(handler) {
  const server = createServer(handler).listen(0, '127.0.0.1');
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, 'listening');
  return `http://127.0.0.1:${server.address().port}`;
}

const listing = (...models) =>
  serve((_request, response) => response.end(JSON.stringify({ version: '0.24.0', models })));
const look = (url, model = 'qwen') => observe({ url }, model);

test.each([
  ['gpu.test', 'http://gpu.test:11434'],
  ['GPU.test:80/ollama/', 'http://gpu.test/ollama'],
  [':11500', 'http://127.0.0.1:11500'],
  ['::1', 'http://[::1]:11434'],
  ['[::1]:5', 'http://[::1]:5'],
  [' https://gpu.test/ ', 'https://gpu.test'],
])('reads the address %j as %s', (address, url) => expect(serverUrl(address)).toBe(url));

test('says when nothing listens', async () => {
  await expect(look(`http://127.0.0.1:${await freePort()}`)).rejects.toThrow(/cannot reach .*: connection refused/);
});

test('says when the server is not Ollama, or the URL is that of its OpenAI API', async () => {
  const url = await serve((_request, response) => response.end('<html>'));
  await expect(look(url)).rejects.toThrow(/does not answer as Ollama does.*check the URL/);
  await expect(look(`${url}/v1`)).rejects.toThrow(/leave \/v1 off the URL/);
});

test('follows no redirect', async () => {
  const location = `${await listing({ name: 'qwen:latest', digest: DIGEST })}/api/version`;
  const url = await serve((_request, response) => response.writeHead(307, { location }).end());
  await expect(look(url)).rejects.toThrow(/redirect \(307\), not followed/);
});

test('refuses a model that the server would forward', async () => {
  const url = await listing({ name: 'qwen:latest', digest: DIGEST, remote_host: 'https://remote.test' });
  await expect(look(url)).rejects.toThrow(/would run on a remote host.*only a local model/);
});

test('refuses two models whose names differ only in case', async () => {
  const url = await listing({ name: 'qwen:latest', digest: DIGEST }, { name: 'Qwen:latest', digest: 'a'.repeat(64) });
  await expect(look(url)).rejects.toThrow(/qwen:latest and Qwen:latest, and may answer with either/);
});

test('says what to pull, and shows names as text', async () => {
  await expect(look(await listing())).rejects.toThrow("has no models: run 'ollama pull qwen'");
  await expect(look(await listing({ name: 'a\u001b[2J', digest: DIGEST }))).rejects.toThrow('It has:\n  a\\u{1b}[2J');
});
