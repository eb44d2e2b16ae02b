import { expect, test } from 'vitest';
import { findOllama, listener } from './ollama.ts';
import { podSchema } from './pod.ts';

const image = 'ollama/ollama:0.32.0';
const env = (values) => Object.entries(values).map(([name, value]) => ({ name, value }));
const host = (OLLAMA_HOST) => ({ image, env: env({ OLLAMA_HOST }) });
const shell = (line) => ({ command: ['sh', '-c'], args: [line] });
const found = (container) =>
  findOllama(podSchema.parse({ spec: { containers: [{ name: 'web' }, { name: 'llm', ...container }] } })).map(
    (each) => [each.name, listener(each)],
  );

test.each([
  [{ image }, 11434],
  [{ image: 'mirror.example.com:5000/ollama:rocm@sha256:abc', args: ['serve'] }, 11434],
  [{ image: 'own', command: ['/usr/bin/ollama', 'start'] }, 11434],
  [{ image: 'own', ...shell('ollama serve & sleep 5; ollama pull qwen; wait') }, 11434],
  [{ image, command: ['bash', '/scripts/start.sh'] }, 11434],
  [{ image: 'own', env: env({ OLLAMA_HOST: '0.0.0.0', OLLAMA_MODELS: '/models' }) }, 11434],
  [{ image, command: ['/launch'], env: env({ OLLAMA_MODELS: '/models' }) }, 11434],
  [host('0.0.0.0:8080'), 8080],
  [host(' "[::]:8080" '), 8080],
  [host('::'), 11434],
  [host('http://0.0.0.0'), 80],
  [host('$(POD_IP):8080'), 8080],
  [{ image, env: env({ PORT: '9000', OLLAMA_HOST: ':$(PORT)' }) }, 9000],
  [{ ...host(':1'), ...shell('OLLAMA_HOST=:9000 ollama serve & OLLAMA_HOST=:2 ollama ps') }, 9000, true],
  [host('0.0.0.0:$(PORT)'), undefined],
  [{ image, env: [{ name: 'OLLAMA_HOST', valueFrom: { configMapKeyRef: {} } }] }, undefined],
  [{ image, envFrom: [{ configMapRef: { name: 'ollama' } }] }, undefined],
])('%j is a server on port %s', (container, port, inCommand = false) => {
  expect(found(container)).toEqual([['llm', { port, inCommand }]]);
});

test.each([
  { image, args: ['pull', 'qwen'] },
  { image, ...shell('ollama run qwen hello > /out/a.sh') },
  { image, command: ['sleep', 'infinity'] },
  { ...host('ollama.ai:11434'), command: ['/scripts/pull.sh'] },
  { image: 'example.com/ollama/exporter' },
  { image: 'example.com/nextjs-ollama:1' },
  { image: 'app', env: env({ OLLAMA_HOST: '0.0.0.0' }) },
  { image: 'app', env: env({ OLLAMA_HOST: 'localhost', OLLAMA_KEEP_ALIVE: '5m' }) },
  { image: 'app', ...shell('until curl -s localhost:11434; do echo "waiting for ollama serve"; sleep 1; done') },
  { image, command: ['/pull-models.sh'] },
  { image: 7, command: 'ollama serve', env: {} },
])('%j is no server', (container) => {
  expect(found(container)).toEqual([]);
});

test('a huge image or command is read to its end', () => {
  expect(
    found({ image: `x@${'/ollama@'.repeat(500_000)}\n/x`, ...shell(';a=b '.repeat(500_000)), name: 'llm' }),
  ).toHaveLength(0);
});
