// What llama-server makes of its command line and its variables, as far as files, slots and its address go.

/** In a gate's environment, the server's variables have this in front of their names. */
export const SERVER_VARIABLE_PREFIX = 'MODELPIN_SERVER_';

/** Each setting's variable, less `LLAMA_`, and its flags. */
const SETTINGS = {
  host: ['ARG_HOST', '--host'],
  port: ['ARG_PORT', '--port'],
  model: ['ARG_MODEL', '-m', '--model'],
  hub: ['ARG_HF_REPO', '-hf', '-hfr', '--hf-repo'],
  url: ['ARG_MODEL_URL', '-mu', '--model-url'],
  docker: ['ARG_DOCKER_REPO', '-dr', '--docker-repo'],
  projector: ['ARG_MMPROJ', '-mm', '--mmproj'],
  projectorUrl: ['ARG_MMPROJ_URL', '-mmu', '--mmproj-url'],
  draft: ['ARG_SPEC_DRAFT_MODEL', '-md', '--model-draft', '--spec-draft-model'],
  template: ['ARG_CHAT_TEMPLATE_FILE', '--chat-template-file'],
  inlineTemplate: ['ARG_CHAT_TEMPLATE', '--chat-template'],
  adapter: ['', '--lora', '--lora-scaled'],
  overrides: ['', '--override-kv'],
  controlVector: ['', '--control-vector', '--control-vector-scaled'],
  window: ['ARG_CTX_SIZE', '-c', '--ctx-size'],
  alias: ['ARG_ALIAS', '-a', '--alias'],
  parallel: ['ARG_N_PARALLEL', '-np', '--parallel'],
  pooling: ['ARG_POOLING', '--pooling'],
  presets: ['ARG_MODELS_PRESET', '--models-preset'],
  modelsDir: ['ARG_MODELS_DIR', '--models-dir'],
  hubToken: ['', '-hft', '--hf-token'],
  apiKey: ['API_KEY', '--api-key', '--api-key-file'],
  apiKeyFile: ['ARG_API_KEY_FILE'],
  apiPrefix: ['ARG_API_PREFIX', '--api-prefix'],
  certificate: ['ARG_SSL_CERT_FILE', '--ssl-cert-file'],
  privateKey: ['ARG_SSL_KEY_FILE', '--ssl-key-file'],
} as const;

/** Settings that take no value: the variable, the flags that turn it on, and those that turn it off. */
const SWITCHES = {
  unifiedCache: ['ARG_KV_UNIFIED', ['-kvu', '--kv-unified'], ['-no-kvu', '--no-kv-unified']],
  reranking: ['ARG_RERANKING', ['--rerank', '--reranking'], []],
} as const;

/** Flags such as `--gpt-oss-20b-default`, which download a model. */
const BUILT_IN_MODEL = /^--(?!spec-default$)[\w.-]+-(default|spec)$/;
const TRUE = /^(on|enabled|true|1)$/;

export type Setting = keyof typeof SETTINGS;
export type Variables = Readonly<Record<string, string | undefined>>;

/** How one llama-server was started. A flag beats its variable, and the last of a repeated flag counts. */
export class ServerArguments {
  readonly #args: readonly string[];
  readonly #variables: Variables;

  constructor(args: readonly string[], variables: Variables = {}) {
    // llama-server reads `--ctx_size` as `--ctx-size`.
    this.#args = args.map((arg) => (arg.startsWith('--') ? arg.replaceAll('_', '-') : arg));
    this.#variables = variables;
  }

  static variableOf(setting: Setting): string {
    return `LLAMA_${SETTINGS[setting][0]}`;
  }

  /** Where the values of a setting's flags stand among the arguments. */
  positions(setting: Setting): number[] {
    const flags: readonly string[] = SETTINGS[setting].slice(1);
    return this.#args.flatMap((arg, at) => (flags.includes(arg) && at + 1 < this.#args.length ? at + 1 : []));
  }

  get(setting: Setting): string | undefined {
    const at = this.positions(setting).at(-1);
    return (at === undefined ? this.#variables[ServerArguments.variableOf(setting)] : this.#args[at]) || undefined;
  }

  /** The file that its chat template comes from, unless a later flag replaces that. */
  get templateFile(): string | undefined {
    const last = (setting: Setting) => this.positions(setting).at(-1) ?? -1;
    return last('inlineTemplate') > last('template') ? undefined : this.get('template');
  }

  /** With no model of its own, it is a router. */
  get hasModel(): boolean {
    const given = (['model', 'hub', 'url', 'docker'] as const).some((setting) => this.get(setting));
    return given || this.#args.some((arg) => BUILT_IN_MODEL.test(arg));
  }

  /** Whether all its slots draw on one cache, so that requests can crowd each other out. */
  get sharesCache(): boolean {
    return Number(this.get('parallel') ?? -1) < 0 || this.#isOn('unifiedCache');
  }

  get reranks(): boolean {
    return this.#isOn('reranking') || this.get('pooling') === 'rank';
  }

  #isOn(name: keyof typeof SWITCHES): boolean {
    const [variable, on, off]: readonly [string, readonly string[], readonly string[]] = SWITCHES[name];
    const last = this.#args.findLast((arg) => on.includes(arg) || off.includes(arg));
    return last ? on.includes(last) : TRUE.test(this.#variables[`LLAMA_${variable}`] ?? '');
  }
}
