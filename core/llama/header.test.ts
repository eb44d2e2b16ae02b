import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tinyGguf } from '../../scripts/lab/gguf.ts';
import { array, bool, str } from '../../scripts/lab/gguf-format.ts';
import { headerOnly } from '../../test/support/locks.ts';
import { folderOf } from '../../test/support/manifests.ts';
import { capabilitiesOf, readHeader } from './header.ts';

function read(...shards) {
  const folder = folderOf({ ...shards });
  return readHeader(shards.map((_, at) => join(folder, String(at))));
}

const ENCODER = { 'general.architecture': 'bert', 'bert.attention.causal': bool(false) };

test('reads the window and the purpose of models that a server loads', async () => {
  const header = await read(tinyGguf({ contextLength: 2048 }));
  expect(header).toMatchObject({ architecture: 'llama', purpose: 'completion', trainedTokens: 2048 });
  expect((await read(tinyGguf({ embedding: true }))).purpose).toBe('embedding');
});

test('only a head that scores makes a reranker, in whichever shard it is', async () => {
  const purposeOf = async (...shards) => capabilitiesOf(await read(...shards), []);
  expect(await purposeOf(headerOnly('a', ENCODER))).toEqual(['embedding']);
  expect(await purposeOf(headerOnly('a', ENCODER, ['cls.weight']))).toEqual(['rerank']);
  expect(await purposeOf(headerOnly('a', ENCODER), headerOnly('b', {}, ['cls.output.weight']))).toEqual(['rerank']);
  expect(await purposeOf(headerOnly('a', { 'llama.pooling_type': 4 }))).toEqual(['embedding']);
});

test('capabilities follow the template in use, and the tokens around a gap', async () => {
  const tokens = array(['a', '<|fim_prefix|>', '<|fim_suffix|>', '<|fim_middle|>'].map(str));
  const header = await read(
    headerOnly('a', { 'tokenizer.chat_template': '{{ tools }}<think>', 'tokenizer.ggml.tokens': tokens }),
  );
  expect(header).toMatchObject({ vocabulary: 4, gapTokens: { pre: 1, suf: 2, mid: 3 } });
  expect(capabilitiesOf(header, ['vision'])).toEqual(['completion', 'tools', 'insert', 'vision', 'thinking']);
  expect(capabilitiesOf(header, [], '{{ messages }}')).toEqual(['completion', 'insert']);
});

test('refuses a file that is no GGUF', async () => {
  await expect(read(Buffer.from('<html>'))).rejects.toThrow('not a valid gguf file');
});
