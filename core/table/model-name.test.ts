import { expect, test } from 'vitest';
import { canonicalName, digestInName, isCloudName } from './model-name.ts';

test.each([
  ['mistral', 'mistral:latest'],
  [' Mistral:LATEST ', 'mistral:latest'],
  ['library/mistral', 'mistral:latest'],
  ['https://registry.ollama.ai/library/mistral:7b', 'mistral:7b'],
  ['mistral:local', 'mistral:latest'],
  ['mistral:7b:local', 'mistral:7b'],
  ['registry.ollama.ai/team/mistral', 'team/mistral:latest'],
  ['ollama.com/library/mistral', 'mistral:latest'],
  ['https://Ollama.com/team/mistral:7b', 'team/mistral:7b'],
  ['ollama.com:443/library/mistral', 'ollama.com:443/library/mistral:latest'],
  ['registry.lan:5000/library/mistral', 'registry.lan:5000/library/mistral:latest'],
  ['hf.co/Org/Repo-GGUF:Q4_K_M', 'hf.co/org/repo-gguf:q4_k_m'],
])('%j is %s', (name, canonical) => {
  expect(canonicalName(name)).toBe(canonical);
});

test('a name is a digest where Ollama 0.40 may read it as one', () => {
  const hex = '0123456789ab';
  const digests = [
    ...[hex, `${hex.toUpperCase()}:Latest`, `sha256-${hex}`, `sha256:${hex}:local`, `ollama.com/library/${hex}`],
    ...[`ggml:${hex}`, `Llama.cpp:sha256-${hex}`, `mlx:sha256:${hex}`, `library/sha256-${hex}:latest`],
  ];
  expect(digests.map(digestInName)).toEqual(digests.map(() => hex));
  const names = [hex.slice(1), hex.repeat(6), `${hex}:7b`, `team/${hex}`, `mistral:${hex}`, `pin:sha256-${hex}`];
  expect(names.filter(digestInName)).toEqual([]);
});

test('a cloud name is one whose last part is cloud or ends in -cloud', () => {
  const cloud = ['a:cloud', 'a:120b-cloud', 'a:7b:Cloud ', 'team/a:cloud'];
  expect([...cloud, 'cloud', 'a-cloud', 'a:cloudy', 'a:icloud'].filter(isCloudName)).toEqual(cloud);
});
