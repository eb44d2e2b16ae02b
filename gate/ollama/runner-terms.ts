import { canonicalName } from '../../core/table/model-name.ts';
import { runnerOptionsSchema } from '../../core/table/runner-options.ts';
import type { Tags } from '../../core/upstream/ollama-api.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { isObject } from '../../core/util/json.ts';
import type { RunnerTerms } from '../../proxy/runners/probe.ts';
import { fieldOf, type Passage } from './decide.ts';

const RUNNER_OPTIONS = ['num_ctx', ...Object.keys(runnerOptionsSchema.shape)];
const AT_ONCE = /^0+(\.0+)?[a-z]*$/;

/** How to ask after the runner of a request with no pin, and whether Ollama will stream its answer. */
export function unpinnedRunner(ollama: OllamaClient, path: string, { subject, runner, body }: Passage, tags: Tags) {
  const [isNative, embeds] = [path.startsWith('/api/'), path.includes('/embed')];
  // Ollama's other APIs have no such fields.
  const native = (field: string) => (isNative ? fieldOf(body, field) : undefined);
  const given = native('options');
  const terms: RunnerTerms = {
    model: subject,
    digests: (tags.get(canonicalName(subject)) ?? []).map(({ digest }) => digest),
    embeds,
    options: isObject(given) ? Object.fromEntries(RUNNER_OPTIONS.map((name) => [name, given[name]])) : {},
    fields: {
      runner,
      shift: embeds ? undefined : native('shift'),
      keep_alive: AT_ONCE.test(String(native('keep_alive'))) ? 0 : undefined,
    },
    window: undefined,
    isPlain: given === undefined && native('shift') === undefined,
    balanced: false,
    connect: ollama.connect,
  };
  return { terms, streams: !embeds && (fieldOf(body, 'stream') ?? isNative) === true };
}

export type UnpinnedRunner = ReturnType<typeof unpinnedRunner>;
