import type * as z from 'zod';
import { backendSpec } from './inference-backend.ts';
import { modelSpec } from './pinned-model.ts';
import { backendStatus, modelStatus } from './status.ts';

export const GROUP = 'modelpin.dev';
export const VERSION = 'v1alpha1';
export const API_VERSION = `${GROUP}/${VERSION}`;

export interface Column {
  name: string;
  type: 'string' | 'integer' | 'boolean' | 'date';
  jsonPath: string;
  /** 1 shows it only with `-o wide`. */
  priority?: 1;
}

export interface Kind {
  kind: string;
  plural: string;
  shortName: string;
  description: string;
  spec: z.ZodType;
  status: z.ZodType;
  columns: Column[];
}

function condition(name: string): Column {
  return { name, type: 'string', jsonPath: `.status.conditions[?(@.type=="${name}")].status` };
}

const ready = condition('Ready');
const delivered: Column = { ...condition('Delivered'), priority: 1 };
const summary: Column = { name: 'Status', type: 'string', jsonPath: '.status.summary' };
const age: Column = { name: 'Age', type: 'date', jsonPath: '.metadata.creationTimestamp' };

export const INFERENCE_BACKEND = {
  kind: 'InferenceBackend',
  plural: 'inferencebackends',
  shortName: 'ib',
  description: 'A server that runs models: where it is, which runtime it must be, and how much it takes.',
  spec: backendSpec,
  status: backendStatus,
  columns: [
    { name: 'Protocol', type: 'string', jsonPath: '.spec.protocol' },
    { name: 'Address', type: 'string', jsonPath: '.status.address', priority: 1 },
    { name: 'Priority', type: 'integer', jsonPath: '.spec.priority', priority: 1 },
    { name: 'Runtime', type: 'string', jsonPath: '.status.runtime' },
    { name: 'Replicas', type: 'string', jsonPath: '.status.usableReplicas' },
    ready,
    delivered,
    summary,
    age,
  ],
} satisfies Kind;

export const PINNED_MODEL = {
  kind: 'PinnedModel',
  plural: 'pinnedmodels',
  shortName: 'pm',
  description: 'A model name bound to exact weights, a context window and the backends that serve it.',
  spec: modelSpec,
  status: modelStatus,
  columns: [
    { name: 'Model', type: 'string', jsonPath: '.spec.model' },
    { name: 'Digest', type: 'string', jsonPath: '.status.shortDigest' },
    { name: 'Window', type: 'integer', jsonPath: '.spec.context.tokens', priority: 1 },
    { name: 'Targets', type: 'string', jsonPath: '.status.usableTargets' },
    ready,
    delivered,
    { ...condition('Converged'), priority: 1 },
    summary,
    age,
  ],
} satisfies Kind;

export const KINDS: readonly Kind[] = [INFERENCE_BACKEND, PINNED_MODEL];
