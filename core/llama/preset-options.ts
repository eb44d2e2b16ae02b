// The settings that a user may add to a router's preset. They are llama-server's long flags, less the dashes.
import * as z from 'zod';

/** In a router's store. The gate writes it, and injection points the server at it. */
export const PRESETS_FILE = 'presets.ini';
export const MAX_PRESET_OPTIONS = 64;
/** Short flags and variables are other spellings of the same settings, and would get past the next pattern. */
export const PRESET_KEY = /^(temp|seed|keep|fit|mmap|numa|perf|poll|prio|jinja|mlock|[a-z][a-z0-9.-]{5,63})$/;
/** Files, addresses, the window, and what else the gate decides or would open the server's machine to a model. */
export const RESERVED_KEY =
  /(^|-)(models?|lora|hf|docker|url|file|path|dir|vector|lookup|rpc|key|ssl|api|mcp|tools|agent|webui|ui|alias|preset)(-|$)|^(no-)?(mmproj|mmproj-auto|host|port|reuse-port|ctx-size|fit-ctx|kv-unified.*|context-shift|embeddings?|rerank|reranking|load-on-startup|override-kv|version|license|cache-list|list-devices|completion-bash)$|[0-9]b-(default|spec)$|^embd-.*-default$/;
/** One line, with nothing that an INI file reads as a comment or trims. */
export const PRESET_VALUE = /^[!-"$-:<-~]([ -"$-:<-~]*[!-"$-:<-~])?$/;

export const presetOptionsSchema = z.record(
  z
    .string()
    .regex(PRESET_KEY)
    .refine((key) => !RESERVED_KEY.test(key)),
  z.string().regex(PRESET_VALUE),
);

export type PresetOptions = z.output<typeof presetOptionsSchema>;
