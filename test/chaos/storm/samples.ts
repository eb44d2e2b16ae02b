import { callOllama } from '../../../scripts/lab/ollama-api.ts';
import { randomFor } from '../random.ts';
import { IMPOSTORS, OUTPUT_TOKENS, STOPS, WINDOW } from './fleet.ts';

const SAMPLES = 24;
const MAX_TRIES = 400;
/** A prompt cache changes the rounding, which could tip a choice between two tokens that are closer than this. */
export const MIN_MARGIN = 0.02;
const LETTERS = [...'abcdefgijklmnopqrstuvwxyz0123456789'];

/** Prompts with what each model makes of them, asked of an undisturbed Ollama with no sidecar in between. */
export async function takeSamples({ url }, seed) {
  const ask = async (path, body) => JSON.parse(await callOllama(url, path, body));

  async function generate(model, prompt) {
    const options = { num_predict: OUTPUT_TOKENS, stop: ['~'] };
    const reply = await ask('/api/generate', {
      model,
      prompt,
      options,
      stream: false,
      logprobs: true,
      top_logprobs: 2,
    });
    const [text] = reply.response.split(new RegExp(STOPS.join('|')));
    const margins = reply.logprobs.map(({ top_logprobs: [best, next] }) => best.logprob - next.logprob);
    const steady = margins.slice(0, text.length + 1).every((margin) => margin > MIN_MARGIN);
    return { text, steady, cut: text === reply.response, promptTokens: reply.prompt_eval_count };
  }
  const embed = async (model, input) => (await ask('/api/embed', { model, input })).embeddings[0];

  const fitting = [];
  for (let tries = 0; fitting.length < SAMPLES || fitting.every(({ cut }) => cut); tries++) {
    if (tries === MAX_TRIES) {
      throw new Error(
        `needs ${SAMPLES} prompts that tell the models apart and one that stops; found ${fitting.length}`,
      );
    }
    const random = randomFor(seed, 'prompt', tries);
    const prompt = letters(random, random.between(4, 120));
    const [own, other] = [await generate('tiny', prompt), await generate(IMPOSTORS.tiny, prompt)];
    if (!own.steady || own.text.length < 4 || own.text[0] === other.text[0]) continue;
    fitting.push({ ...own, prompt, vector: await embed('embedder', prompt) });
  }
  // A letter is a token, so no server can have read all of this.
  const overlong = { prompt: letters(randomFor(seed, 'overlong'), WINDOW + 50), overlong: true };
  return { fitting, overlong };
}

export function letters(random, length) {
  return Array.from({ length }, () => random.pick(LETTERS)).join('');
}
