// What a gate is told to deliver, and what it says of that.
import * as z from 'zod';
import { authSchema, tlsSchema } from './access.ts';
import { address } from './address.ts';

/** Answers with a `deliveryReport`. Like a probe, it needs no credentials. */
export const DELIVERY_PATH = '/modelpin/delivery';
/** Followed by `/sha256:HEX`. */
export const BLOBS_PATH = '/modelpin/blobs';
/** Followed by `/` and a model's name. */
export const MANIFESTS_PATH = '/modelpin/manifests';
/** On a gate's admin port: 200 while Ollama answers, once each delivered pin has held or has failed for good. */
export const SERVER_READY_PATH = '/readyz/server';

/** A backend whose gates may have a pin's blobs. A Service may be this gate's own, for its other replicas. */
export const peer = z.object({
  /** The InferenceBackend, as `namespace/name`. */
  backend: z.string(),
  address,
  auth: authSchema.optional(),
  tls: tlsSchema.optional(),
  /** The backend is meant to have a gate, so it may be shown the pod's token. */
  gate: z.boolean().optional(),
});

/** Only in a gate's table. */
export const delivery = z.object({
  manifests: z.array(z.string()),
  peers: z.array(peer),
  repositories: z.array(z.string()),
  /** The pin's other repositories, whose hosts are not in the operator's allowedRegistries. */
  notAllowed: z.array(z.string()),
  keep: z.int().min(0),
  preload: z.boolean(),
});

export type DeliveryEntry = z.output<typeof delivery>;
export type Peer = z.output<typeof peer>;

export type FailureReason =
  /** Git has no manifest for the digest, and the server does not hold it. */
  | 'NoManifest'
  | 'ManifestInvalid'
  /** The manifest, or what the server has under the name, is a list of manifests. */
  | 'ManifestList'
  /** This Ollama does not keep a manifest's bytes, and would list another digest. */
  | 'ManifestRewritten'
  /** Another pin wants the same name on this server. */
  | 'Conflict'
  | 'NoSource'
  | 'RegistryNotAllowed'
  | 'BlobNotFound'
  /** A source sent other bytes than the digest names. */
  | 'BlobMismatch'
  /** A corrupt blob cannot be replaced while a model that is not modelpin's uses it. */
  | 'BlobInUse'
  | 'SourceUnreachable'
  | 'SourceStalled'
  | 'SourceError'
  | 'Unauthorized'
  | 'RateLimited'
  | 'AddressForbidden'
  | 'DiskFull'
  | 'StoreUnreadable'
  /** The folder that was given as the store is not the one that Ollama uses. */
  | 'StoreMismatch'
  /** Ollama cannot write to its store. */
  | 'StoreReadOnly'
  /** Another gate, or `sync`, has put another version under the name. */
  | 'StoreShared'
  /** The model's config asks for a newer Ollama. */
  | 'RuntimeTooOld'
  /** The new version did not load and answer, so it has not been given the name. */
  | 'TrialFailed'
  /** Ollama rewrites this model when it loads it, and then lists other digests. */
  | 'ModelConverted'
  | 'PreloadFailed'
  /** Someone else's model had the name, and is kept under another. */
  | 'ModelReplaced'
  | 'TagKeepsMoving'
  /** llama-server was started with other files than the pin's. */
  | 'FilesMismatch'
  /** A file has changed since llama-server may have loaded it, or it runs an earlier version of the pin. */
  | 'RestartNeeded'
  /** llama-server does not answer, or not as the gate needs. */
  | 'ServerError'
  | 'OllamaError';

const words = z.string().transform((text) => text.slice(0, 1024));
const bytes = z.int().min(0).optional();

const problem = z.object({ reason: z.string().regex(/^[A-Za-z]{1,64}$/), message: words });

/** A model that delivery did not put on the server, and that now has only this name. It stays until it is removed. */
const keptModel = z.object({ name: z.string(), digest: z.string(), bytes });

/** A model whose pin has gone. One that still has the pin's name has a second name too. */
const unpinnedModel = keptModel.extend({
  secondName: z.string().optional(),
  /** Before llama-server: the folder that holds it, as the server's container sees it. */
  folder: z.string().optional(),
});

/** One target of one pin. Its reasons are open, as a gate may be newer than the operator. */
const pinReport = z.object({
  resource: z.string(),
  /** The name on the server. */
  model: z.string(),
  /** The digest that it converges on, which tells whether it has the newest table. */
  digest: z.string(),
  /** `Failed` is tried again too, with backoff. */
  state: z.enum(['Converged', 'Delivering', 'Failed']),
  /** Where its blobs come from, or last came from: `store`, `peer ADDRESS` or a repository. */
  source: words.optional(),
  bytesDone: bytes,
  bytesTotal: bytes,
  /** The last one. On a pin that has converged it is a warning, such as of a failed preload. */
  error: problem.optional(),
  kept: z.array(keptModel).optional(),
});

export const deliveryReport = z.object({
  pins: z.array(pinReport),
  /** The pinned names, locked or not, that Ollama has but the gate refuses because of their files. */
  refused: z.array(problem.extend({ model: z.string() })).optional(),
  unpinned: z.array(unpinnedModel).optional(),
  /** A sentence on each faulty runner that could not be replaced. */
  stuck: z.array(words).optional(),
});

/** A whole path, at least two deep, with nothing that a shell reads and no part that leads upwards. */
const PLAIN_FOLDER = /^(?=.{1,400}$)(?:\/\.?[\w-][\w.+@-]*){2,}$/;

/**
 * To be run in the server's container. Ollama's has to reach Ollama's own port, as a gate passes no request for such a
 * name. For a folder that is not safe to paste, it is only a comment.
 */
export function removalCommand({
  name,
  secondName,
  folder,
}: Pick<UnpinnedModel, 'name' | 'secondName' | 'folder'>): string {
  if (folder === undefined) return `ollama rm ${name}${secondName ? ` ${secondName}` : ''}`;
  return PLAIN_FOLDER.test(folder) ? `rm -r ${folder}` : '# remove its folder in modelpin/ of the store';
}

export type KeptModel = z.output<typeof keptModel>;
export type UnpinnedModel = z.output<typeof unpinnedModel>;
export type DeliveryReport = z.output<typeof deliveryReport>;
export type PinReport = z.output<typeof pinReport>;
