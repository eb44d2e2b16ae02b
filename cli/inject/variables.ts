import { INJECT_LABEL } from '../../core/pod/labels.ts';
import { GATE_LABEL } from '../../core/table/gate.ts';
import { isObject, type JsonObject } from '../../core/util/json.ts';
import { firstVariable, substitute } from '../manifests/variables.ts';

/** Not root as a user or a group, and no port that the sidecar can have. */
const ORDINARY = 1;

interface Assumed {
  pod: JsonObject;
  warnings: string[];
  /** A variable that decides what the sidecar is, and so cannot be guessed. */
  error?: string;
}

/** A copy of the pod to decide by, with a value for each Flux variable where injection reads a number or a boolean. */
export function assumeVariables(written: JsonObject): Assumed {
  const pod = structuredClone(written);
  const [metadata, spec] = [fields(pod.metadata), fields(pod.spec)];
  const warnings: string[] = [];

  function assume(parent: JsonObject, key: string, standIn: unknown, meaning: string): void {
    if (!firstVariable(parent[key])) return;
    parent[key] = substitute(parent[key], new Map());
    const variable = firstVariable(parent[key]);
    if (!variable) return;
    parent[key] = standIn;
    warnings.push(`${key} is ${variable}, taken to be ${meaning}: if it is not, write the value itself`);
  }

  assume(spec, 'hostNetwork', false, 'false');
  for (const key of ['runAsUser', 'runAsGroup']) assume(fields(spec.securityContext), key, ORDINARY, 'other than 0');
  for (const container of [spec.initContainers, spec.containers].flat()) {
    for (const port of [fields(container).ports].flat()) {
      assume(fields(port), 'containerPort', ORDINARY, "none of the sidecar's ports");
    }
  }

  const labels = fields(metadata.labels);
  if (labels[INJECT_LABEL] === 'disabled' && !(GATE_LABEL in labels)) return { pod, warnings: [] };
  const [key, value] =
    [...Object.entries(labels), ...Object.entries(fields(metadata.annotations))].find(
      ([key, value]) => key.startsWith('modelpin.dev/') && firstVariable(value),
    ) ?? [];
  const advice = "write the value itself, or pipe the manifests through 'flux envsubst' first";
  return { pod, warnings, error: key && `${key} holds ${firstVariable(value)}, which shapes the sidecar: ${advice}` };
}

function fields(value: unknown): JsonObject {
  return isObject(value) ? value : {};
}
