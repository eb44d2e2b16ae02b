// Documents on which the API server and `modelpin validate` have to agree.
import { backendYaml, DIGEST, modelYaml } from './manifests.ts';

const backend = (spec, metadata) => (name) => backendYaml(name, spec, metadata);
const model = (spec, metadata) => (name) => modelYaml(name, spec, metadata);
const edited = (from, to) => (name) => modelYaml(name).replace(from, to);
const selector = (yaml) => model({ consumers: `{namespaceSelector: ${yaml}}` });
const socket = { url: undefined, socket: '/run/modelpin/native.sock' };
const llama = { protocol: 'LlamaServer', gate: '{}' };
const repository = (name) => model({ delivery: `{repositories: ['${name}']}` });

export const ACCEPTED = {
  'the least backend': backend(),
  'the least model': model(),
  'a Service with no port': backend({ url: undefined, service: '{name: ollama}' }),
  'an IPv6 URL with a base path': backend({ url: 'https://[fd00::1]:8443/ollama/' }),
  'a JsonLines socket': backend({ ...socket, protocol: 'JsonLines' }),
  'a Service with TLS and a token': backend({
    url: undefined,
    service: '{name: a}',
    tls: '{}',
    auth: '{type: Bearer}',
  }),
  'an OpenAI server': backend({ protocol: 'OpenAI', query: "{native: 'true'}", refusesOverflow: 'true' }),
  'an unquoted three-part version': backend({ runtimeVersion: '0.13.5' }),
  'a range of versions': backend({ runtimeVersion: "'>=0.13.0 <0.25.0 || 0.11.x'", stallTimeout: '1m30s' }),
  'YAML 1.1 booleans': backend({ suspend: 'yes', servingConfiguration: '{a: off, b: N, c: On, d: "no", on: 1}' }),
  'numbers in every notation': backend({
    priority: '010',
    weight: '1_000',
    concurrency: '0x10',
    servingConfiguration: '{a: 0o17, b: 0b11, c: 089, d: 1e3, e: .5, f: -2., g: +7, h: !!int "3", i: !!str 4}',
  }),
  'text that looks like a number or a date': backend({
    placement: '2025-01-01',
    servingConfiguration: '{a: e5, b: 1:30, c: 1e999, d: 0x, e: ., f: 1.2.3, g: 2025-01-01T10:00:00Z}',
  }),
  'fields left empty': model({ aliases: '', keepAlive: '~', timeout: 'null', queue: '{size: }' }, { labels: '' }),
  'an unknown field left empty': model({ alias: '' }),
  'a canary': model({ backends: `[{name: a, weight: 9}, {name: a, model: next, digest: ${DIGEST}}]` }),
  'anchors and merge keys': model({ backends: '[&first {name: a, weight: 2}, {<<: *first, name: b}]' }),
  'a digest in capitals, with no prefix': model({ digest: DIGEST.toUpperCase(), alsoAccept: `[SHA256:${DIGEST}]` }),
  'a digest on each backend': model({ digest: undefined, backends: `[{name: a, digest: ${DIGEST}}]` }),
  'only unverified backends': model({ digest: undefined, backends: '[{name: a, unverified: true}]' }),
  'a name from Hugging Face': model({ model: 'hf.co/Org/Repo-GGUF:Q4_K_M', aliases: '[e5, cloud]' }),
  'an output budget of the whole window': model({ context: '{tokens: 64, maxOutputTokens: 64}' }),
  'keepAlive in seconds': model({ keepAlive: '-1', defaults: '{temperature: 0, stop: [END]}' }),
  'runner options': backend({ runnerOptions: '{num_gpu: -1, main_gpu: 0, use_mmap: no, num_batch: 2048}' }),
  'a pin that may be unloaded and cut': model({
    allowUnload: 'true',
    backends: '[{name: a, runnerOptions: {num_thread: 4, draft_num_predict: 0}}]',
    context: '{tokens: 64, overflowErrors: Native, truncateEmbeddings: true}',
  }),
  'an empty delivery': model({ delivery: '{}' }),
  'repositories in every form': model({
    delivery: "{repositories: [hf.co/Org/Repo-GGUF, 'http://registry.ai.svc:5000/a', '[fd00::1]/a/b'], keep: 0}",
  }),
  'a commit on Hugging Face': model({ delivery: `{repositories: ['hf://Org/Repo-1.5_GGUF@${DIGEST.slice(0, 40)}']}` }),
  'a minimum in GPU memory': backend({ minGpuPercent: '100' }),
  'a llama-server with no gate': backend({ protocol: 'LlamaServer' }),
  'a llama-server with a gate': backend({ ...llama, runtimeVersion: "'>=9222'", presetOptions: "{flash-attn: 'on'}" }),
  'preset options for one model': model({ backends: "[{name: a, presetOptions: {n-gpu-layers: '99'}}]" }),
  'keepAlive as a duration': model({ keepAlive: '30m' }),
  'a selector': selector('{matchLabels: {team: a}, matchExpressions: [{key: tier, operator: Exists}]}'),
  'labels and annotations': model({}, { labels: "{example.com/a_b: '', c: D.1}", annotations: '{Ex.com/a: b c}' }),
};

/** The document, the field to blame, what both must say, and what the API server says where it has its own words. */
export const REFUSED = {
  "the ID from 'ollama list'": [
    model({ digest: '5449194ff803' }),
    'spec.digest',
    "not the 12-character ID that 'ollama list' shows",
  ],
  'an ID of digits only': [model({ digest: '544919400803' }), 'spec.digest', 'whole 64-digit digest'],
  'an ID that reads as a float': [model({ digest: '5449194008e3' }), 'spec.digest', 'whole 64-digit digest'],
  'an ID in alsoAccept': [model({ alsoAccept: '[5449194ff803]' }), 'spec.alsoAccept[0]', '64 hex digits'],
  'an ID on a backend': [
    model({ backends: '[{name: a, digest: 5449194ff803}]' }),
    'spec.backends[0].digest',
    '64 hex digits',
  ],
  'no digest': [model({ digest: undefined }), 'spec.digest', "write the digest that 'modelpin pin"],
  'an empty digest': [model({ digest: '' }), 'spec.digest', "write the digest that 'modelpin pin"],
  'an unverified backend with a digest': [
    model({ backends: `[{name: a, unverified: true, digest: ${DIGEST}}]` }),
    'spec.backends[0]',
    'remove its digests',
  ],
  'an output budget above the window': [
    model({ context: '{tokens: 64, maxOutputTokens: 65}' }),
    'spec.context.maxOutputTokens',
    'lower it, or raise tokens',
  ],
  'a default budget above the most': [
    model({ context: '{tokens: 64, maxOutputTokens: 8, defaultOutputTokens: 9}' }),
    'spec.context.defaultOutputTokens',
    'lower it',
  ],
  'a reserve that fills the window': [
    model({ context: '{tokens: 512, admission: Conservative}' }),
    'spec.context.templateReserve',
    'must be below context.tokens',
  ],
  'a window written as 8k': [
    model({ context: '{tokens: 8k}' }),
    'spec.context.tokens',
    'must be a number',
    'must be of type integer',
  ],
  'a window of 0': [
    model({ context: '{tokens: 0}' }),
    'spec.context.tokens',
    'at least 4',
    'greater than or equal to 4',
  ],
  'no window': [model({ context: undefined }), 'spec.context', 'write {tokens: ...}', 'Required value'],
  'a digest in the name': [
    model({ model: `qwen@sha256:${DIGEST}` }),
    'spec.model',
    'a digest goes in the digest field',
  ],
  'a repository with a tag': [
    model({ delivery: "{repositories: ['registry.ollama.ai/library/llama3.2:3b']}" }),
    'spec.delivery.repositories[0]',
    'with no tag or digest',
  ],
  'a branch on Hugging Face': [repository('hf://org/repo@main'), 'spec.delivery.repositories[0]', 'all 40 digits'],
  'a short commit': [repository('hf://org/repo@5449194'), 'spec.delivery.repositories[0]', 'all 40 digits'],
  'a repository that leads elsewhere': [
    repository(`hf://../api@${DIGEST.slice(0, 40)}`),
    'spec.delivery.repositories[0]',
    'hf://ORG/REPO@COMMIT',
  ],
  'a gate for OpenAI': [
    backend({ ...llama, protocol: 'OpenAI' }),
    'spec.gate',
    'only for protocols Ollama and LlamaServer',
  ],
  'a build with no gate': [
    backend({ protocol: 'LlamaServer', runtimeVersion: "'9222'" }),
    'spec.runtimeVersion',
    'LlamaServer with a gate',
  ],
  'unpinned models on a llama-server': [backend({ ...llama, gate: '{unpinned: Pass}' }), 'spec.gate', 'pin each model'],
  'preset options for Ollama': [
    backend({ gate: '{}', presetOptions: "{parallel: '2'}" }),
    'spec.presetOptions',
    'only for protocol LlamaServer',
  ],
  'preset options with no gate': [
    backend({ protocol: 'LlamaServer', presetOptions: "{parallel: '2'}" }),
    'spec.presetOptions',
    'with a gate',
  ],
  'a preset option with no quotes': [
    backend({ ...llama, presetOptions: '{parallel: 2}' }),
    'spec.presetOptions.parallel',
    'text in quotes',
  ],
  'a preset option of two lines': [
    backend({ ...llama, presetOptions: '{parallel: "2\\nmodel = x"}' }),
    'spec.presetOptions.parallel',
    'one line of ASCII',
    'should match',
  ],
  'too many preset options': [
    backend({ ...llama, presetOptions: `{${Array.from({ length: 65 }, (_, at) => `option-${at}: a`)}}` }),
    'spec.presetOptions',
    'at most 64 entries',
  ],
  'a cloud model': [model({ model: 'gpt-oss:120b-Cloud' }), 'spec.model', 'must be a local model'],
  'a cloud alias': [model({ aliases: '[big:cloud]' }), 'spec.aliases[0]', 'must be a local model'],
  'no backends': [model({ backends: '[]' }), 'spec.backends', 'at least 1 item'],
  'an empty list item': [model({ aliases: '[a, null]' }), 'spec.aliases[1]', 'must be text', 'must be of type string'],
  'a backend twice with one model': [
    model({ backends: '[{name: a, model: b}, {name: a, model: b}]' }),
    'spec.backends',
    'each backend once',
  ],
  'a backend twice': [model({ backends: '[{name: a}, {name: a}]' }), 'spec.backends', 'each backend once'],
  'a backend of another namespace': [
    model({ backends: '[{name: ai/gpu}]' }),
    'spec.backends[0].name',
    'in the same namespace',
  ],
  'an enum in lower case': [model({ spillover: 'whenbusy' }), 'spec.spillover', 'WhenBusy'],
  'an unknown kind of overflow error': [
    model({ context: '{tokens: 64, overflowErrors: native}' }),
    'spec.context.overflowErrors',
    'Native',
  ],
  'a timeout with no unit': [model({ timeout: '30' }), 'spec.timeout', 'with its unit, such as 30s'],
  'a timeout in days': [model({ timeout: '1d' }), 'spec.timeout', 'such as 30s, 5m or 1h30m'],
  'a timeout of nothing': [model({ queue: '{timeout: 0s}' }), 'spec.queue.timeout', 'from 1ms to 168h'],
  'a timeout above a week': [model({ timeout: '169h' }), 'spec.timeout', 'from 1ms to 168h'],
  'keepAlive in words': [model({ keepAlive: 'forever' }), 'spec.keepAlive', '-1 keeps the model loaded'],
  'In with no values': [
    selector('{matchExpressions: [{key: a, operator: In}]}'),
    'spec.consumers.namespaceSelector.matchExpressions[0]',
    'In and NotIn need values',
  ],
  'an unquoted label value': [
    selector('{matchLabels: {ai: true}}'),
    'spec.consumers.namespaceSelector.matchLabels.ai',
    'in quotes',
  ],

  'an unquoted version number': [backend({ runtimeVersion: '0.10' }), 'spec.runtimeVersion', 'a version in quotes'],
  'a version of latest': [backend({ runtimeVersion: 'latest' }), 'spec.runtimeVersion', "or a range such as '0.13.x'"],
  'no address': [backend({ url: undefined, weight: '1' }), 'spec', 'exactly one of service, url and socket'],
  'two addresses': [backend({ service: '{name: a}' }), 'spec', 'exactly one of service, url and socket'],
  'a URL with no scheme': [backend({ url: 'gpu.test:11434' }), 'spec.url', 'such as http://gpu-box.lan:11434'],
  'a URL with a password': [backend({ url: 'http://a:b@gpu.test' }), 'spec.url', 'no user, password'],
  'a relative socket': [backend({ ...socket, socket: 'native.sock' }), 'spec.socket', 'must be an absolute path'],
  'a port out of range': [backend({ url: undefined, service: '{name: a, port: 65536}' }), 'spec.service.port', '65535'],
  'JsonLines over TCP': [backend({ protocol: 'JsonLines' }), 'spec.protocol', 'give socket'],
  'a version for OpenAI': [
    backend({ protocol: 'OpenAI', runtimeVersion: '1.2.3' }),
    'spec.runtimeVersion',
    'only for protocol Ollama',
  ],
  'a minimum in GPU memory for llama-server': [
    backend({ ...llama, minGpuPercent: '1' }),
    'spec.minGpuPercent',
    'no other server tells how much of a model is in GPU memory',
  ],
  'a minimum over 100 percent': [backend({ minGpuPercent: '101' }), 'spec.minGpuPercent', '100'],
  'runner options for OpenAI': [
    backend({ protocol: 'OpenAI', runnerOptions: '{num_gpu: 0}' }),
    'spec.runnerOptions',
    'only for protocol Ollama',
  ],
  'a window among the runner options': [
    backend({ runnerOptions: '{num_ctx: 4096}' }),
    'spec.runnerOptions.num_ctx',
    'spec.context.tokens',
    'unknown field',
  ],
  'a batch of 0': [
    backend({ runnerOptions: '{num_batch: 0}' }),
    'spec.runnerOptions.num_batch',
    'at least 1',
    'greater than or equal to 1',
  ],
  'a server name with a port': [
    backend({ url: 'https://gpu.lan', tls: '{serverName: "gpu.lan:443"}' }),
    'spec.tls.serverName',
    'with no port',
  ],
  'a priority for nobody': [
    backend({ gate: '{priorities: [{priority: 1}]}' }),
    'spec.gate.priorities[0]',
    'matches no caller',
  ],
  'a limit of no tokens': [backend({ gate: '{limits: [{tokensPerDay: 0}]}' }), 'spec.gate.limits[0].tokensPerDay', '1'],
  'a pattern in the models of a limit': [
    backend({ gate: '{limits: [{models: ["llama*"]}]}' }),
    'spec.gate.limits[0].models[0]',
    'must be a model name',
  ],
  'tls for an http URL': [backend({ url: 'http://gpu.lan', tls: '{}' }), 'spec.tls', 'begins with https://'],
  'auth for JsonLines': [
    backend({ ...socket, protocol: 'JsonLines', auth: '{type: Basic}' }),
    'spec.auth',
    'protocols that use HTTP',
  ],
  'a key in a CA bundle': [
    backend({ url: 'https://gpu.lan', tls: "{caBundle: '-----BEGIN PRIVATE KEY----- AA -----END PRIVATE KEY-----'}" }),
    'spec.tls.caBundle',
    'PEM certificates and nothing else',
  ],
  'a query for Ollama': [backend({ query: '{a: b}' }), 'spec.query', 'set protocol: OpenAI'],
  'an unquoted query value': [
    backend({ protocol: 'OpenAI', query: '{native: true}' }),
    'spec.query.native',
    'in quotes',
  ],
  'refusesOverflow for Ollama': [backend({ refusesOverflow: 'true' }), 'spec.refusesOverflow', 'set protocol: OpenAI'],
  'a weight with a fraction': [backend({ weight: '0.5' }), 'spec.weight', 'a whole number', 'must be of type integer'],
  'a word that is a boolean': [
    backend({ placement: 'no' }),
    'spec.placement',
    'put it in quotes',
    'must be of type string',
  ],

  'a misspelt field': [model({ alias: '[a]' }), 'spec.alias', 'did you mean aliases?', 'unknown field'],
  'a misspelt field in a list': [
    model({ backends: '[{name: a, wieght: 2}]' }),
    'spec.backends[0].wieght',
    'did you mean weight?',
    'unknown field',
  ],
  'a misspelt field in metadata': [
    model({}, { namspace: 'ai' }),
    'metadata.namspace',
    'did you mean namespace?',
    'unknown field',
  ],
  'a field at the wrong level': [
    edited(/$/, 'timeout: 5m\n'),
    'timeout',
    'did you mean spec.timeout?',
    'unknown field',
  ],
  'no spec': [edited(/spec:.*/s, ''), 'spec', 'is required', 'Required value'],
  'a misspelt kind': [edited('PinnedModel', 'PinedModel'), 'kind', 'did you mean PinnedModel?', 'no matches for kind'],
  'a wrong version': [edited('v1alpha1', 'v1'), 'apiVersion', 'must be modelpin.dev/v1alpha1', 'no matches for kind'],
  'a wrong group': [edited('.dev', '.io'), 'apiVersion', 'must be modelpin.dev/v1alpha1', 'no matches for kind'],
  "a model's name as the object's": [
    model({}, { name: 'qwen:14b' }),
    'metadata.name',
    'lower-case letters',
    'lower case',
  ],
  'a colon in a label': [
    model({}, { labels: '{model: "qwen:14b"}' }),
    'metadata.labels',
    'goes in an annotation',
    'valid label',
  ],
  'a space in a key': [
    model({}, { annotations: '{my key: a}' }),
    'metadata.annotations',
    'must be a key such as',
    'name part',
  ],
};
