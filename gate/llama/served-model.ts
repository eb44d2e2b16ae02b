// A model that llama-server may answer with, in the terms of Ollama's lists and cards.

import type { ModelHeader } from '../../core/llama/header.ts';
import type { Lock } from '../../core/llama/lock.ts';
import { sizeOf } from '../../core/llama/lock.ts';
import type { FailureReason } from '../../core/table/delivery.ts';
import { withTag } from '../../core/table/model-name.ts';
import type { Listing, ModelCard } from '../../core/upstream/ollama-api.ts';
import { NEVER, NO_DETAILS, NO_DIGEST } from '../../proxy/dialects/ollama/models.ts';

export interface ServedModel {
  /** These two are undefined for a pin with no digest. */
  lock: Lock | undefined;
  header: ModelHeader | undefined;
  capabilities: string[];
  /** The most tokens that one request can have here, whatever its pin allows. */
  window: number | undefined;
  template: string;
}

export interface Problem {
  reason: FailureReason;
  message: string;
}

/** Whether a pin can be served now, or what to wait for before that is known. */
export type Standing =
  | { model: ServedModel; problem?: undefined; pending?: undefined }
  | { model?: undefined; problem: Problem; pending?: undefined }
  | { model?: undefined; problem?: undefined; pending: Promise<unknown> };

export function refused(reason: FailureReason, message: string): Standing {
  return { problem: { reason, message } };
}

export function listingOf(name: string, { lock, header, capabilities, window }: ServedModel): Listing {
  const { architecture = '', quantization = '', info = {} } = header ?? {};
  return {
    name: withTag(name),
    digest: lock?.digest ?? NO_DIGEST,
    modified_at: NEVER,
    size: lock ? sizeOf(lock) : 0,
    details: {
      ...NO_DETAILS,
      format: 'gguf',
      family: architecture,
      families: [architecture],
      parameter_size: String(info['general.size_label'] ?? ''),
      quantization_level: quantization,
    },
    capabilities,
    trained_tokens: window,
  };
}

export function cardOf(model: ServedModel): ModelCard {
  const { header, capabilities, window, template } = model;
  const { details, modified_at } = listingOf('', model);
  return {
    capabilities,
    trainedTokens: window,
    vocabulary: header?.vocabulary,
    architecture: header?.architecture ?? '',
    embedsInOneBatch: false,
    reply: { details, modified_at, capabilities, template, model_info: header?.info },
  };
}
