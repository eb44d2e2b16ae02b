// The problems of a backend's gates, each with the advice for its cause.
import { GATE_LABEL } from '../../core/table/gate.ts';
import { runtimeDrift } from '../../core/upstream/pin.ts';
import { clip } from '../../core/util/text.ts';
import manifest from '../../package.json' with { type: 'json' };
import type { CompiledBackend } from '../compile/backend.ts';
import type { Problem } from '../compile/resources.ts';
import type { BackendProbe } from '../probes/probe.ts';
import { isBare, labelAdvice, listed, MAX_MESSAGE } from './health.ts';

export const GATE_PROBLEMS = [
  'RunnerStuck',
  'NotGated',
  'GateMislabelled',
  'GateHeldBack',
  'GateTooOld',
  'GateOutdated',
] as const;

/** By the pod's name: whether its gate label is right. A pod with no such label is absent. */
export type GateLabels = ReadonlyMap<string, boolean>;

type Probe = Pick<BackendProbe, 'results' | 'notReady' | 'stuck'>;

/** The worst first. */
export function gateProblems(
  { backend, gate }: CompiledBackend,
  { results, notReady = [], stuck = [] }: Probe,
  labels: GateLabels,
): Problem[] {
  const answered = results.filter((result) => result.state === 'Listed');
  const bare = gate ? results.filter(isBare) : [];
  const noGate = (names: string) => `no gate on ${names}, so spec.gate does not hold there`;
  const drifts = notReady.flatMap(({ name, runtime }) => {
    const drift = runtime === undefined ? undefined : runtimeDrift(runtime, backend.runtimeVersion, backend.protocol);
    return drift ? { name, ...drift } : [];
  });
  return [
    ...about('RunnerStuck', stuck, (names) => `restart the server of ${names}: ${stuck[0]?.message}`),
    ...about(
      'NotGated',
      bare.filter(({ name }) => labels.has(name)),
      (names) => `${noGate(names)}: restart the pod, which has the label but was created without modelpin's webhook`,
    ),
    ...about(
      'NotGated',
      bare.filter(({ name }) => !labels.has(name)),
      (names) => `${noGate(names)}: ${labelAdvice(backend)}`,
    ),
    ...about(
      'GateMislabelled',
      [...results, ...notReady].filter(({ name }) => labels.get(name) === false),
      (names) => `the label ${GATE_LABEL} of ${names} does not name this InferenceBackend: correct it`,
    ),
    ...about(
      'GateHeldBack',
      drifts,
      (names) => `the gate keeps ${names} from being Ready: ${drifts[0]?.message}; change the image or runtimeVersion`,
    ),
    ...about(
      'GateTooOld',
      gate?.limits?.length ? answered.filter(({ gated, gateRelease }) => gated && gateRelease === undefined) : [],
      (names) =>
        `the gate of ${names} is too old for gate.limits, and serves nothing: restart the pod, or run 'modelpin inject' again`,
    ),
    ...about(
      'GateOutdated',
      answered.filter(({ gated, gateRelease }) => gated && gateRelease !== manifest.version),
      (names) =>
        `the gate of ${names} is not of release ${manifest.version}: restart the pod, or run 'modelpin inject' again`,
    ),
  ];
}

function about(
  reason: (typeof GATE_PROBLEMS)[number],
  pods: readonly { name: string }[],
  describe: (names: string) => string,
): Problem[] {
  if (pods.length === 0) return [];
  return [{ reason, message: clip(describe(listed(pods.map(({ name }) => name))), MAX_MESSAGE) }];
}
