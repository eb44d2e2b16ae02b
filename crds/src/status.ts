import * as z from 'zod';

const reason = z.string().describe('The cause, in one word.');
const message = z.string().describe('The cause, in a sentence.');

const condition = z.object({
  type: z.string().describe('Ready, Degraded, Stalled, Reconciling, Delivered or, on a pin with delivery, Converged.'),
  status: z.enum(['True', 'False', 'Unknown']).describe('Whether the condition holds.'),
  reason,
  message,
  observedGeneration: z.int().optional().describe('The generation that this was judged on.'),
  lastTransitionTime: z.string().meta({ format: 'date-time', description: 'When the status last changed.' }),
});

const common = z.object({
  // kstatus takes a resource with no status for healthy; -1 marks it as not yet seen.
  observedGeneration: z.int().default(-1).describe('The generation that this status describes.'),
  conditions: z
    .array(condition)
    .optional()
    .meta({
      description:
        'Ready: it can serve. Degraded: some part cannot. Reconciling: this generation is not yet in force. ' +
        'Stalled: it is not, and needs an edit or has made no progress for two minutes. ' +
        "Delivered: every consumer's routing table is written. Converged: every replica has the pinned digest.",
      'x-kubernetes-list-type': 'map',
      'x-kubernetes-list-map-keys': ['type'],
    }),
  undeliveredIn: z
    .array(z.string())
    .optional()
    .describe('The namespaces whose tables are unwritten or have no room for it. At most 16, its own first.'),
  summary: z.string().optional().describe('What is wrong and where, in one line; or that nothing is.'),
});

const health = z.object({
  usable: z.boolean().describe('Whether requests can be served here.'),
  reason,
  message,
});

const replica = health.extend({
  name: z.string().describe("The pod's name, or else the server's address."),
  runtime: z.string().optional().describe("The version that it reports. llama-server's build 9222 is 9222.0.0."),
});
const backendReplica = replica.extend({
  gated: z.boolean().optional().describe('Whether a gate answered for it. Absent if no server did.'),
});
const modelReplica = replica.extend({
  digest: z.string().optional().describe('The digest that it reports for the model.'),
  gpuPercent: z.int().optional().describe('How much of the model is in GPU memory. Absent unless it is loaded.'),
  peakGpuPercent: z.int().optional().describe('The most that has been, in this generation. Absent if none.'),
});

const pinnedRuntime = z.string().optional().describe("The backend's spec.runtimeVersion.");
const REPLICAS = 'What each server answered. At most 16 are listed, the unusable ones first.';

export const keptModel = z.object({
  name: z.string().describe('Its name on the server.'),
  digest: z.string().describe('Its digest.'),
  bytes: z.int().optional().describe('Its size. Blobs that it shares with another model take no more room.'),
  remove: z.string().describe("The command that removes it, to be run in the server's container."),
});

const unpinnedModel = keptModel.extend({ replica: replica.shape.name });

const replicaDelivery = z.object({
  name: replica.shape.name,
  state: z.string().describe('Converged, Delivering, Failed, Waiting, Unreachable or NotProbed.'),
  message: z.string().optional().describe('Why it is Waiting or Unreachable.'),
  source: z.string().optional().describe('Where its blobs come from, or last came from.'),
  percent: z.int().optional().describe('How much of the download is done, in steps of 5.'),
  bytesTotal: z.int().optional().describe('The size of the download.'),
  error: z.object({ reason, message }).optional().describe('The last failure.'),
  kept: z
    .array(keptModel)
    .optional()
    .describe('The models that had the name and that delivery did not put there. At most 8, the largest first.'),
});

const target = health.extend({
  backend: z.string().describe('The InferenceBackend.'),
  model: z.string().optional().describe("The model's name on this backend."),
  pinnedDigests: z.array(z.string()).optional().describe('The digests accepted here. Absent if unverified.'),
  pinnedRuntime,
  replicas: z.array(modelReplica).optional().describe(REPLICAS),
  delivery: z
    .array(replicaDelivery)
    .optional()
    .describe('How far each replica is, also one that is not yet Ready. At most 16, the failed ones first.'),
});

const warning = z.object({ reason, message });

export const backendStatus = common
  .extend({
    address: z.string().optional().describe('What sidecars dial.'),
    usableReplicas: z.string().optional().describe('Usable replicas out of all, such as 1/2.'),
    runtime: z.string().optional().describe('The versions that its replicas report.'),
    pinnedRuntime,
    replicas: z.array(backendReplica).optional().describe(REPLICAS),
    unpinned: z
      .array(unpinnedModel)
      .optional()
      .describe('The models that take room behind a gate and are no longer pinned. At most 16, the largest first.'),
    warnings: z.array(warning).optional().describe('What deserves an edit, even if the backend serves.'),
  })
  .describe('What the operator last saw.');

export const modelStatus = common
  .extend({
    shortDigest: z.string().optional().describe("The pinned digest as 'ollama list' shows it."),
    usableTargets: z.string().optional().describe('Usable backends out of all, such as 1/2.'),
    targets: z.array(target).optional().describe('The model on each of spec.backends.'),
    warnings: z.array(warning).optional().describe('What deserves an edit, even if the model serves. At most 16.'),
  })
  .describe('What the operator last saw.');

export type KeptStatus = z.output<typeof keptModel>;
export type UnpinnedStatus = z.output<typeof unpinnedModel>;
export type Condition = z.output<typeof condition>;
export type Health = z.output<typeof health>;
export type ReplicaStatus = z.output<typeof modelReplica> & z.output<typeof backendReplica>;
export type ReplicaDelivery = z.output<typeof replicaDelivery>;
export type TargetStatus = z.output<typeof target>;
export type Warning = z.output<typeof warning>;
export type BackendStatus = z.output<typeof backendStatus>;
export type ModelStatus = z.output<typeof modelStatus>;
