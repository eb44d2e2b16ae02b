import * as z from 'zod';
import { HUB_REPOSITORY, REPOSITORY } from '../../core/registry/repository.ts';
import { integer } from './fields.ts';
import { matching, withRules } from './rule.ts';

/** Most are a kilobyte. A model with a layer for each tensor needs 200 bytes for each, and a gate's table holds 1 MiB. */
const MAX_MANIFEST_LENGTH = 786_432;

const manifest = z
  .string({
    error: ({ code }) => (code === 'invalid_type' ? "must be the manifest's exact text, in quotes" : undefined),
  })
  .max(MAX_MANIFEST_LENGTH);

const repository = withRules(
  z.string().max(350),
  matching(
    new RegExp(`${REPOSITORY.source}|${HUB_REPOSITORY.source}`),
    'must be HOST/PATH with no tag or digest, such as registry.ollama.ai/library/llama3.2: ' +
      'the manifest says which version. For files on Hugging Face, write hf://ORG/REPO@COMMIT, with all 40 digits',
  ),
);

export const deliverySpec = z.object({
  manifests: z
    .array(manifest)
    .max(64)
    .default([])
    .describe("The exact text of each digest's manifest, as 'modelpin pin' writes it with --lock or --weights."),
  repositories: z
    .array(repository)
    .max(16)
    .default([])
    .describe(
      "Where blobs that no peer has come from, in order. Each host must be in the operator's allowedRegistries.",
    ),
  keep: integer(0, 16).default(1).describe('How many earlier versions stay on disk, for a rollback.'),
  preload: z.boolean().default(false).describe("If true, the model is loaded once it holds, with the pin's window."),
});

export type DeliverySpec = z.output<typeof deliverySpec>;
