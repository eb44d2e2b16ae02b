// What a model is and can do, by the header of its GGUF file.
import { GGMLFileQuantizationType, gguf } from '@huggingface/gguf';
import { clip } from '../util/text.ts';

/** llama.cpp's numbers for pooling. */
const POOLING = { none: 0, rank: 4 };
/** The spellings by which llama.cpp finds the tokens around a gap to fill, where no key names them. */
const GAP_TOKENS = {
  pre: /^(<\|fim_prefix\|>|<fim[-_]prefix>|<\uff5cfim\u2581begin\uff5c>|\u2581?<PRE>|<\|code_prefix\|>)$/,
  suf: /^(<\|fim_suffix\|>|<fim[-_]suffix>|<\uff5cfim\u2581hole\uff5c>|\u2581?<SUF>|<\|code_suffix\|>)$/,
  mid: /^(<\|fim_middle\|>|<fim[-_]middle>|<\uff5cfim\u2581end\uff5c>|\u2581?<MID>|<\|code_middle\|>)$/,
};
const MAX_TEXT = 1024;

export interface ModelHeader {
  architecture: string;
  /** A reranker has a head that scores a pair, and is of no use for anything else. */
  purpose: 'completion' | 'embedding' | 'rerank';
  trainedTokens: number | undefined;
  /** How many token ids there are. */
  vocabulary: number | undefined;
  /** The tokens before a prefix, a suffix and the text between them. */
  gapTokens: Record<keyof typeof GAP_TOKENS, number> | undefined;
  template: string | undefined;
  quantization: string | undefined;
  /** Where the first shard's last tensor begins. A shorter file has been cut off. */
  leastBytes: number;
  /** The short values, under their own keys. */
  info: Record<string, string | number | boolean>;
}

/** Reads only the start of each shard. Each is a path, or a URL that `fetch` serves by range. */
export async function readHeader(shards: readonly string[], fetch?: typeof globalThis.fetch): Promise<ModelHeader> {
  const read = (location: string) => gguf(location, { fetch, allowLocalFile: !fetch });
  const [first = '', ...rest] = shards;
  const { metadata, tensorInfos, tensorDataOffset } = await read(first);
  const values: Record<string, unknown> = { ...metadata };
  const numberAt = (key: string) => (Number(values[key]) >= 0 ? Number(values[key]) : undefined);
  const architecture = clip(String(values['general.architecture']), 64);
  const pooling = numberAt(`${architecture}.pooling_type`) ?? POOLING.none;
  const isEncoder = values[`${architecture}.attention.causal`] === false;
  const hasHead = (tensors: typeof tensorInfos) => tensors.some(({ name }) => /^cls\.(output\.)?weight$/.test(name));
  let scores = hasHead(tensorInfos);
  for (const shard of isEncoder || pooling === POOLING.rank ? rest : [])
    scores ||= hasHead((await read(shard)).tensorInfos);

  const listed = values['tokenizer.ggml.tokens'];
  const tokens: unknown[] = Array.isArray(listed) ? listed : [];
  const gapToken = (part: keyof typeof GAP_TOKENS) =>
    numberAt(`tokenizer.ggml.fim_${part}_token_id`) ?? tokens.findIndex((each) => GAP_TOKENS[part].test(String(each)));
  const gapTokens = { pre: gapToken('pre'), suf: gapToken('suf'), mid: gapToken('mid') };
  const template = values['tokenizer.chat_template'];
  return {
    architecture,
    purpose: scores ? 'rerank' : isEncoder || pooling !== POOLING.none ? 'embedding' : 'completion',
    trainedTokens: numberAt(`${architecture}.context_length`) || undefined,
    vocabulary: tokens.length || undefined,
    gapTokens: Object.values(gapTokens).includes(-1) ? undefined : gapTokens,
    template: typeof template === 'string' ? template : undefined,
    quantization: GGMLFileQuantizationType[numberAt('general.file_type') ?? -1],
    leastBytes: tensorInfos.reduce((most, { offset }) => Math.max(most, Number(tensorDataOffset + offset)), 0),
    info: Object.fromEntries(Object.entries(values).flatMap(shortEntry)),
  };
}

/** As Ollama names them. `senses` are the projector's, and `template` is the one in use. */
export function capabilitiesOf(
  header: Pick<ModelHeader, 'purpose'> & Partial<ModelHeader>,
  senses: readonly string[],
  template = header.template ?? '',
  hasTools = /\btools\b/.test(template),
): string[] {
  if (header.purpose !== 'completion') return [header.purpose];
  return [
    'completion',
    hasTools && 'tools',
    header.gapTokens && 'insert',
    ...senses,
    /<think>|\b(enable_thinking|reasoning_effort|reasoning_content)\b/.test(template) && 'thinking',
  ].flatMap((each) => each || []);
}

function shortEntry([key, value]: [string, unknown]): [string, string | number | boolean][] {
  if (!key.includes('.')) return [];
  if (typeof value === 'number' || typeof value === 'bigint') return [[key, Number(value)]];
  return typeof value === 'boolean' || (typeof value === 'string' && value.length <= MAX_TEXT) ? [[key, value]] : [];
}
