import * as z from 'zod';
import { AUTH_TYPES } from '../../core/table/access.ts';
import { runnerOptionsSchema } from '../../core/table/runner-options.ts';
import { PROTOCOL_NAMES, reportsDigests } from '../../core/table/table.ts';
import { duration, integer, objectName, priority, versionRange, weight } from './fields.ts';
import { gateSpec } from './gate.ts';
import { presetOptions } from './preset-options.ts';
import { matching, quotedString, type Rule, withRules } from './rule.ts';

export const backendUrl = withRules(
  z.string().max(2048),
  matching(
    /^https?:\/\/([A-Za-z0-9_][A-Za-z0-9_.-]*|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(\/[A-Za-z0-9._~%/+-]*)?$/,
    'must be a URL such as http://gpu-box.lan:11434, with no user, password, query or fragment',
  ),
);

const socket = withRules(
  // The kernel's limit on the path of a Unix socket.
  z.string().max(107),
  matching(/^(\/[A-Za-z0-9_.@+-]+)+$/, 'must be an absolute path such as /run/modelpin/native.sock'),
);

// Certificates alone, since the bundle is copied into every consumer's table.
export const caBundle = withRules(
  z.string().max(65536),
  matching(
    /^(\s*-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----)+\s*$/,
    'must be PEM certificates and nothing else: no key, no comment, and not base64 of the whole',
  ),
);

export const serverName = withRules(
  z.string().max(253),
  matching(/^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$/, 'must be a DNS name such as gpu-box.lan, with no port'),
);

const fields = z.object({
  protocol: z.enum(PROTOCOL_NAMES).default('Ollama').describe('The API that the server speaks.'),
  service: z
    .object({
      name: objectName.describe('The name of the Service.'),
      port: integer(1, 65535).default(11434).describe('The port of the Service.'),
    })
    .optional()
    .describe('A Service in this namespace. With a headless one, each pod has its own slots and health.'),
  url: backendUrl
    .optional()
    .describe("A server's URL, with any base path. Its host must match the operator's allowedHosts."),
  socket: socket.optional().describe('A Unix socket in the consuming pod, under /run/modelpin/.'),
  auth: z
    .object({ type: z.enum(AUTH_TYPES).describe('Bearer sends a token. Basic sends user:password.') })
    .optional()
    .describe("Sends the key NAMESPACE.NAME of the Secret modelpin-credentials in the calling pod's namespace."),
  tls: z
    .object({
      caBundle: caBundle.optional().describe('The CAs to trust, in PEM, in place of the public ones.'),
      serverName: serverName
        .optional()
        .describe("The name that the certificate must have. Unset: the URL's host, or NAME.NAMESPACE.svc."),
    })
    .optional()
    .describe("How the server's certificate is checked. It makes a Service https, even if empty."),
  priority: priority.default(100).describe('Lower goes first.'),
  weight: weight.default(1).describe('The share of requests among backends of equal priority.'),
  suspend: z.boolean().default(false).describe('If true, it takes no new request; running ones finish.'),
  runtimeVersion: versionRange
    .optional()
    .describe(
      "Ollama's version or llama-server's build, exact or a range. A server on another is off its pin. Unset: any.",
    ),
  concurrency: integer(1)
    .optional()
    .describe(
      "Requests at once, per address and over all its models: per sidecar, or behind a gate in all. Unset: 8, or at a gate the server's slots.",
    ),
  gate: gateSpec
    .optional()
    .describe("The rules of the gate in each pod labelled modelpin.dev/gate with this backend's name."),
  stallTimeout: duration
    .optional()
    .describe("The longest silence before an attempt fails, loading included. Unset: only the model's timeout."),
  runnerOptions: runnerOptionsSchema
    .optional()
    .describe("Ollama only: how models are loaded here. Sent with every call, in place of a request's own."),
  presetOptions: presetOptions
    .optional()
    .describe("LlamaServer only: flags for each model that a router loads, such as n-gpu-layers: '99'."),
  minGpuPercent: integer(0, 100)
    .default(0)
    .describe('Ollama only: a model with less of itself in GPU memory is off its pin, and requests fail over.'),
  placement: z.string().max(256).optional().describe('Free text, such as the node and GPU. Reported in provenance.'),
  servingConfiguration: z
    .record(z.string(), z.unknown())
    .optional()
    .describe('Free-form facts about how the server is set up. Reported in provenance; not checked.'),
  query: z
    .record(z.string(), quotedString("text in quotes, such as 'true' or '1'", 1024))
    .optional()
    .describe('OpenAI only: query parameters added to each call.'),
  refusesOverflow: z
    .boolean()
    .optional()
    .describe('OpenAI only: the server rejects a prompt that is too long for it, as llama-server does.'),
});

export type BackendSpec = z.output<typeof fields>;

function onlyFor(protocol: BackendSpec['protocol'], field: keyof BackendSpec): Rule<BackendSpec> {
  return {
    cel: `!has(self.${field}) || self.protocol == '${protocol}'`,
    holds: (spec) => spec[field] === undefined || spec.protocol === protocol,
    message: `is only for protocol ${protocol}: remove it, or set protocol: ${protocol}`,
    field,
  };
}

export const backendSpec = withRules(
  fields,
  {
    cel: '[has(self.service), has(self.url), has(self.socket)].exists_one(given, given)',
    holds: ({ service, url, socket }) => [service, url, socket].filter((given) => given !== undefined).length === 1,
    message: 'needs exactly one of service, url and socket, such as service: {name: ollama, port: 11434}',
  },
  {
    cel: "self.protocol != 'JsonLines' || has(self.socket)",
    holds: ({ protocol, socket }) => protocol !== 'JsonLines' || socket !== undefined,
    message: 'JsonLines runs over a Unix socket: give socket, such as /run/modelpin/native.sock',
    field: 'protocol',
  },
  {
    cel: "!has(self.auth) || self.protocol != 'JsonLines'",
    holds: ({ auth, protocol }) => auth === undefined || protocol !== 'JsonLines',
    message: 'is only for the protocols that use HTTP: remove it',
    field: 'auth',
  },
  {
    cel: "!has(self.tls) || has(self.service) || (has(self.url) && self.url.startsWith('https:'))",
    holds: ({ tls, service, url }) => tls === undefined || service !== undefined || Boolean(url?.startsWith('https:')),
    message: 'needs a service, or a url that begins with https://',
    field: 'tls',
  },
  {
    cel: "!has(self.runtimeVersion) || self.protocol == 'Ollama' || has(self.gate)",
    holds: ({ runtimeVersion, protocol, gate }) =>
      runtimeVersion === undefined || protocol === 'Ollama' || Boolean(gate),
    message: 'is only for protocol Ollama, and for LlamaServer with a gate: remove it',
    field: 'runtimeVersion',
  },
  onlyFor('Ollama', 'runnerOptions'),
  {
    cel: "!has(self.minGpuPercent) || self.minGpuPercent == 0 || self.protocol == 'Ollama'",
    holds: ({ minGpuPercent, protocol }) => !minGpuPercent || protocol === 'Ollama',
    message: 'is only for protocol Ollama, as no other server tells how much of a model is in GPU memory: remove it',
    field: 'minGpuPercent',
  },
  {
    cel: "!has(self.gate) || self.protocol in ['Ollama', 'LlamaServer']",
    holds: ({ gate, protocol }) => gate === undefined || reportsDigests(protocol),
    message: 'is only for protocols Ollama and LlamaServer: remove it, or set one of those',
    field: 'gate',
  },
  {
    cel: "!has(self.gate) || self.gate.unpinned != 'Pass' || self.protocol == 'Ollama'",
    holds: ({ gate, protocol }) => gate?.unpinned !== 'Pass' || protocol === 'Ollama',
    message: 'takes unpinned: Pass only for protocol Ollama: pin each model of a llama-server',
    field: 'gate',
  },
  {
    cel: "!has(self.presetOptions) || self.protocol == 'LlamaServer' && has(self.gate)",
    holds: ({ presetOptions, protocol, gate }) => !presetOptions || (protocol === 'LlamaServer' && Boolean(gate)),
    message: 'is only for protocol LlamaServer with a gate: remove it, or set both',
    field: 'presetOptions',
  },
  onlyFor('OpenAI', 'query'),
  onlyFor('OpenAI', 'refusesOverflow'),
).describe('Where the server is, and how it may be used.');
