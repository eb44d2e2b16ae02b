// From 0.30, tags on one weights file share a runner, which keeps some settings of the tag that launched it.
import { HEX_DIGEST } from '../registry/digest.ts';
import type { JsonObject } from '../util/json.ts';
import { runtimeMatches } from './pin.ts';

/** How a tag launches its runner, as far as Ollama would not reload it for another tag. */
export interface Launch {
  /** The hash of the weights file, by which Ollama finds a runner. */
  weights: string;
  /**
   * With `go`, a Go template or a built-in renderer, Ollama renders prompts itself and launches the runner without
   * Jinja. Otherwise the runner renders them: with the file's template, or with a default if there is `none`.
   */
  template: 'go' | 'jinja' | 'none';
  /** The hash of the draft model for speculative decoding. */
  draft: string | undefined;
  /** The tag turns speculative decoding on, and so would use the draft model of whichever tag launched the runner. */
  drafts: boolean;
}

/** A request's use of a runner. */
export interface RunnerUse {
  launch: Launch;
  /** It is for a pin, and its answer depends on how the runner was launched. */
  guarded: boolean;
}

export const SHARED_RUNNER_ADVICE =
  'give both tags one kind of template, or put a gate in front of Ollama and send all requests through it';

const QUOTES = ['', '"', '"""'];
/** What a card shows for a tag with no template. A Go template of just these words cannot be told from it. */
const NO_TEMPLATE = '{{ .Prompt }}';
const SERVED_BY: Record<Launch['template'], Launch['template'][]> = {
  go: ['go', 'none', 'jinja'],
  none: ['none', 'jinja'],
  jinja: ['jinja'],
};

export function sharesLaunches(runtime: string): boolean {
  return runtimeMatches(runtime, '>=0.30.0-0');
}

/** From /api/show. Undefined for a model with no weights file, such as MLX's, which has a runner to itself. */
export function launchOf({ modelfile, template, parameters }: JsonObject): Launch | undefined {
  if (typeof modelfile !== 'string') return undefined;
  // Only the files come before the template, so no text of the model's author is read as one.
  const [files = '', ...rest] = modelfile.split('\nTEMPLATE ');
  const blob = (command: string) => new RegExp(`^${command} .*sha256-(${HEX_DIGEST})"*$`, 'm').exec(files)?.[1];
  const [weights, draft] = [blob('FROM'), blob('DRAFT')];
  if (!weights) return undefined;
  const drafts = draft !== undefined || /^draft_num_predict +[1-9]/m.test(String(parameters));
  return { weights, template: kindOf(String(template ?? ''), `${rest.join('\nTEMPLATE ')}\n`), draft, drafts };
}

/** A card's `template` is the one that Ollama has chosen, while its Modelfile always goes on with the Go template. */
function kindOf(chosen: string, modelfile: string): Launch['template'] {
  if (!QUOTES.some((quote) => modelfile.startsWith(`${quote}${chosen}${quote}\n`))) return 'jinja';
  return chosen === NO_TEMPLATE && !/^(RENDERER|PARSER) /m.test(modelfile) ? 'none' : 'go';
}

/** Whether a runner that was launched as `runner` answers for `own` as its own would. */
export function serves(runner: Launch, own: Launch): boolean {
  return runner.draft === own.draft && SERVED_BY[own.template].includes(runner.template);
}

/** Whether two requests must not run together, since either may launch the runner that both then use. */
export function clash(a: RunnerUse | undefined, b: RunnerUse | undefined): boolean {
  if (!a || !b || a.launch.weights !== b.launch.weights) return false;
  return (a.guarded && !serves(b.launch, a.launch)) || (b.guarded && !serves(a.launch, b.launch));
}
