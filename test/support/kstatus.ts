import { execFileSync } from 'node:child_process';

/**
 * The health that Flux gives a custom resource, by kstatus's rules. MODELPIN_TEST_KSTATUS names a program to ask
 * instead, which reads the object as JSON and prints what the library computes.
 */
export function kstatus(object) {
  const program = process.env.MODELPIN_TEST_KSTATUS;
  if (program) return execFileSync(program, { input: JSON.stringify(object), encoding: 'utf8' });

  const { metadata, status: { observedGeneration = metadata.generation, conditions = [] } = {} } = object;
  if (metadata.deletionTimestamp) return 'Terminating';
  if (observedGeneration !== metadata.generation) return 'InProgress';
  const first = conditions.find(({ type, status }) => ['Reconciling', 'Stalled'].includes(type) && status === 'True');
  if (first) return first.type === 'Stalled' ? 'Failed' : 'InProgress';
  return conditions.some(({ type, status }) => type === 'Ready' && status !== 'True') ? 'InProgress' : 'Current';
}
