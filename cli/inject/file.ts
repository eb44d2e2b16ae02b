import { isDeepStrictEqual } from 'node:util';
import { GATE_NAME } from '../../core/table/gate.ts';
import { isObject } from '../../core/util/json.ts';
import { SIDECAR_NAME } from '../../operator/inject/container.ts';
import { injectPod } from '../../operator/inject/inject.ts';
import type { SidecarSettings } from '../../operator/inject/settings.ts';
import { type ParsedDocument, parseDocuments } from '../manifests/documents.ts';
import type { Edit } from '../manifests/layout.ts';
import type { Diagnostic } from '../manifests/problem.ts';
import { applyPatch } from './patch.ts';
import { applyEdits, splice } from './splice.ts';
import type { SurroundingsOf } from './surroundings.ts';
import { assumeVariables } from './variables.ts';
import { findWorkloads, type Workload } from './workloads.ts';

export interface Injected {
  /** The injected file. It must not be printed if one of the problems is an error. */
  text: string;
  json: boolean;
  workloads: number;
  problems: Diagnostic[];
}

export function injectFile(file: string, source: string, settings: SidecarSettings, around?: SurroundingsOf): Injected {
  const { text, json, documents, problems } = parseDocuments(file, /[^\n\r]$/.test(source) ? `${source}\n` : source);
  const edits: Edit[] = [];
  const wanted: unknown[] = [];
  let workloads = 0;

  for (const document of documents) {
    const { value, syntax, start } = document;
    const after = structuredClone(value);
    const found = findWorkloads(after);
    problems.push(...found.flatMap((workload) => injectWorkload(workload, document, settings, around)));
    workloads += found.length;
    wanted.push(after);
    if (found.length === 0 || !isObject(value) || !isObject(after)) continue;
    for (const edit of splice(text.slice(start), syntax, value, after)) {
      edits.push({ ...edit, from: start + edit.from, to: start + edit.to });
    }
  }

  const output = applyEdits(text, edits);
  if (problems.every(({ warning }) => warning)) problems.push(...proofread(file, output, documents, wanted));
  return { text: output, json, workloads, problems };
}

/** kubectl reads a stream that opens with a brace as JSON, and any other as YAML, of which JSON is a part. */
export function joinFiles(files: readonly Injected[]): string {
  const filled = files.filter(({ text }) => text.trim() !== '');
  if (filled.length < 2 || filled.every(({ json }) => json)) return filled.map(({ text }) => text).join('');
  return filled
    .flatMap(({ text, json }) => (json ? splitJson(text) : text))
    .map((text) => (/^---\s/.test(text) ? text : `---\n${text}`))
    .join('');
}

function splitJson(text: string): string[] {
  const starts = parseDocuments('', text).documents.map(({ start }) => start);
  return starts.map((start, index) => `${text.slice(start, starts[index + 1]).trim()}\n`);
}

/** Patches the workload's pod in place, and returns what there is to say about it. */
function injectWorkload(
  { title, namespace, replicas, path, pod }: Workload,
  { locationOf }: ParsedDocument,
  settings: SidecarSettings,
  around: SurroundingsOf | undefined,
): Diagnostic[] {
  const say = (message: string, warning: boolean): Diagnostic => ({
    ...locationOf(path),
    message: `${title}: ${message}`,
    warning,
  });
  if (namespace === 'kube-system') return [say('no sidecar was added: kube-system is never injected', true)];
  if (!isObject(pod))
    return [say('it has no pod template; if it is a Kustomize patch, inject the built output', false)];

  const assumed = assumeVariables(pod);
  if (assumed.error) return [say(assumed.error, false)];
  const injection = injectPod(assumed.pod, settings, { ...around?.(namespace), replicas });
  if (injection.outcome === 'denied') return [say(injection.reason, false)];
  const warnings = [...injection.warnings];
  if (injection.outcome === 'injected') {
    warnings.push(...assumed.warnings);
    applyPatch(pod, injection.patch);
    const image = sidecarImage(pod.spec);
    if (image !== settings.image)
      warnings.push(`it keeps the sidecar that it has, ${image}: inject the original instead`);
  }
  return warnings.map((message) => say(message, true));
}

function sidecarImage(spec: unknown): unknown {
  const { initContainers, containers } = isObject(spec) ? spec : {};
  return [initContainers, containers]
    .flat()
    .filter(isObject)
    .find(({ name }) => name === SIDECAR_NAME || name === GATE_NAME)?.image;
}

/** YAML has more forms than any editor of its text knows, so the output has to read back as what was meant. */
function proofread(
  file: string,
  output: string,
  documents: readonly ParsedDocument[],
  wanted: unknown[],
): Diagnostic[] {
  const read = parseDocuments(file, output).documents;
  const spoilt = documents.find((_, index) => !isDeepStrictEqual(read[index]?.value, wanted[index]));
  const message = 'cannot add the sidecar to YAML of this form: write it with plain keys, and no tags or anchors';
  return spoilt ? [{ ...spoilt.locationOf([]), message }] : [];
}
