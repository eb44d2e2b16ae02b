// The generated models of this part, and what a bare llama-server makes of each one's files.
import { loraGguf, splitGguf, tinyGguf } from '../../../scripts/lab/gguf.ts';
import { projectorGguf, tinyPng } from '../../../scripts/lab/gguf-vision.ts';
import { startLlamaServer } from '../../../scripts/lab/llama-server.ts';
import { lockOf } from '../../support/llama.ts';
import { clientOf, inParallel } from '../../support/sidecar.ts';
import { randomFor } from '../random.ts';
import { letters, MIN_MARGIN } from '../storm/samples.ts';

export const WINDOW = 512;
/** So that an answer is a fingerprint of the files and the prompt. */
export const GREEDY_FLAGS = ['--temp', '0'];
export const IMAGE = tinyPng().toString('base64');

/** A generated model goes mostly by the last token, which in ChatML would be the same for every prompt. */
const TEMPLATE = '{% for message in messages %}{{ message.content }}{% endfor %}';
const PROMPTS = 12;
/** The projector tips an answer for few prompts. These were found by trying, and each run checks them. */
const IMAGE_PROMPTS = ['cf', 'z7', '8s', 'ks', 'w1', 'f7'];
const ANSWER_TOKENS = { least: 8, most: 48 };

const rolesOf = (seed) => ({
  weights: splitGguf({ seed, template: TEMPLATE }),
  adapter: { 'adapter.gguf': loraGguf({ seed }) },
  projector: { 'projector.gguf': projectorGguf({ seed }) },
});
const filesOf = (roles) => Object.assign({}, ...Object.values(roles));

/**
 * A model has `versions`, which may be pinned, and `impostors`, which faults put in their place. Each of both has the
 * `files` and `args` of a server that runs it.
 */
export function createModels(seed) {
  const [right, wrong] = [rolesOf(1), rolesOf(2)];
  const shards = Object.keys(right.weights);
  const names = { shard: randomFor(seed, 'shard').pick(shards), adapter: 'adapter.gguf', projector: 'projector.gguf' };
  const args = ['--model', shards[0], '--lora', names.adapter, '--mmproj', names.projector];
  const [files, wrongFiles] = [filesOf(right), filesOf(wrong)];
  const impostors = Object.entries(names).map(([role, name]) => ({
    role,
    name,
    files: { ...files, [name]: wrongFiles[name] },
    args,
  }));
  const started = { name: 'started', sees: true, versions: [{ ...lockOf(right), files, args }], impostors };

  const [impostor, ...versions] = [3, 4, 5, 6, 7].map((each) => {
    const gguf = tinyGguf({ seed: each, template: TEMPLATE });
    return { ...lockOf(gguf), gguf, files: { 'model.gguf': gguf }, args: ['--model', 'model.gguf'] };
  });
  const routed = ['first', 'second'].map((name) => ({ name, versions: versions.splice(0, 2), impostors: [impostor] }));
  return { started, routed };
}

/** Gives each model its `samples`: prompts, each with an output limit and the answer of every version by digest. */
export async function takeSamples(models, seed) {
  const prompts = Array.from({ length: PROMPTS }, (_, index) => {
    const random = randomFor(seed, 'llama prompt', index);
    return letters(random, random.between(4, 60));
  });
  const asksOf = ({ sees }) => [
    ...prompts.map((prompt) => ({ prompt, hasImage: false })),
    ...(sees ? IMAGE_PROMPTS.map((prompt) => ({ prompt, hasImage: true })) : []),
  ];
  const variants = [
    ...new Map(models.flatMap((model) => [...model.versions, ...model.impostors].map((each) => [each, asksOf(model)]))),
  ];
  const answers = new Map(
    await inParallel(variants.length, 2, async (at) => [variants[at][0], await askBare(...variants[at])]),
  );

  for (const model of models) {
    model.samples = asksOf(model).flatMap((ask, index) => {
      const answerOf = (variant) => answers.get(variant)[index];
      // Batching and the prompt cache change the rounding, so an answer ends before its first close choice.
      const maxTokens = Math.min(...model.versions.map((version) => answerOf(version).steadyTokens));
      const textOf = (variant) => answerOf(variant).text.slice(0, maxTokens);
      const rivals = [...model.versions, ...model.impostors.filter(({ role }) => ask.hasImage || role !== 'projector')];
      if (maxTokens < ANSWER_TOKENS.least || new Set(rivals.map(textOf)).size < rivals.length) return [];
      return {
        ...ask,
        maxTokens,
        texts: Object.fromEntries(model.versions.map((each) => [each.digest, textOf(each)])),
      };
    });
    // A request that was under two kills is refused for a minute, so some are kept back for the end.
    model.spares = [...new Map(model.samples.map((sample) => [sample.hasImage, sample])).values()];
    model.samples = model.samples.filter((sample) => !model.spares.includes(sample));
    if (new Set(model.samples.map(({ hasImage }) => hasImage)).size < (model.sees ? 2 : 1))
      throw new Error(`too few prompts tell the files of ${model.name} from others: try another seed`);
  }
}

async function askBare({ files, args }, asks) {
  const server = await startLlamaServer({ files, window: WINDOW, args: [...args, ...GREEDY_FLAGS] });
  const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${IMAGE}` } };
  const answers = await inParallel(asks.length, 1, async (index) => {
    const { prompt, hasImage } = asks[index];
    const { body, text } = await clientOf(server.url).call('/v1/chat/completions', {
      messages: [{ role: 'user', content: hasImage ? [image, { type: 'text', text: prompt }] : prompt }],
      max_tokens: ANSWER_TOKENS.most,
      logprobs: true,
      top_logprobs: 2,
    });
    if (!body?.choices) throw new Error(`the bare llama-server gave no answer: ${text}`);
    const [{ message, logprobs }] = body.choices;
    const close = logprobs.content.findIndex(
      ({ top_logprobs: [best, next] }) => best.logprob - next.logprob < MIN_MARGIN,
    );
    // A token is one character.
    return { text: message.content, steadyTokens: close === -1 ? logprobs.content.length : close };
  });
  await server.stop();
  return answers;
}
