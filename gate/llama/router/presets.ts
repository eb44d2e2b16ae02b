// The router's presets.ini. It lists only the models that are loaded or about to be, so a bad preset harms no other.

import { hash } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import type { ModelHeader } from '../../../core/llama/header.ts';
import type { Lock, Role } from '../../../core/llama/lock.ts';
import { filesOf, ROLES } from '../../../core/llama/lock.ts';
import type { PresetOptions } from '../../../core/llama/preset-options.ts';
import { PRESETS_FILE } from '../../../core/llama/preset-options.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import { setText } from '../../../delivery/files/file-store.ts';

const HEADING =
  '; Written by modelpin, which replaces it whenever a model is loaded. Use presetOptions to change it.\n';

/** Until the router kills a child that does not exit. The gate stops only one that is idle or frozen. */
const STOP_SECONDS = 2;

export interface Preset {
  /** A reload stops a model whose preset has changed, so other settings get another name. */
  name: string;
  text: string;
  lock: Lock;
  /** Of all its files, as the server sees them. */
  paths: string[];
  /** The model's canonical name. */
  model: string;
  /** How long it may take to load. */
  timeoutMs: number;
}

export interface PresetTerms extends Pick<Preset, 'lock' | 'model' | 'timeoutMs'> {
  header: ModelHeader;
  /** Of the version's files, as the server sees it. */
  folder: string;
  window: number;
  options: PresetOptions;
}

export function presetOf({ lock, model, timeoutMs, header, folder, window: pinned, options }: PresetTerms): Preset {
  const paths = (role: Role) => filesOf(lock, role).map(({ name }) => posix.join(folder, name));
  const window = Math.min(pinned, header.trainedTokens ?? pinned);
  const slots = slotsOf(options);
  // An input to an embedding model or a reranker has to fit one batch.
  const batch = header.purpose === 'completion' ? undefined : window;
  const settings = {
    'batch-size': batch,
    'ubatch-size': batch,
    'stop-timeout': STOP_SECONDS,
    ...options,
    model: paths('weights')[0],
    mmproj: paths('projector')[0],
    'model-draft': paths('draft')[0],
    lora: paths('adapter').join(),
    'chat-template-file': paths('template')[0],
    parallel: slots,
    'ctx-size': window * slots,
    embeddings: header.purpose === 'embedding',
    reranking: header.purpose === 'rerank',
  };
  const text = Object.entries(settings)
    .flatMap(([key, value]) => (value ? `${key} = ${value}\n` : []))
    .join('');
  const name = `${posix.basename(posix.dirname(folder))}-${hash('sha256', text).slice(0, 12)}`;
  return { name, text, lock, paths: ROLES.flatMap(paths), model, timeoutMs };
}

export function slotsOf({ parallel }: PresetOptions = {}): number {
  return /^[1-9]\d{0,3}$/.test(parallel ?? '') ? Number(parallel) : 1;
}

/** Throws if the file is someone else's. */
export function writePresets(store: string, presets: readonly Preset[]): void {
  const path = join(store, PRESETS_FILE);
  const present = existsSync(path) ? readFileSync(path, 'utf8') : '';
  if (present.trim() && !present.startsWith(HEADING)) {
    throw new DeliveryError(
      'StoreMismatch',
      `${path} was not written by modelpin: move its settings to presetOptions, and remove it`,
    );
  }
  setText(path, HEADING + presets.map(({ name, text }) => `\n[${name}]\n${text}`).join(''));
}
