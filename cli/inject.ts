import { Command } from 'commander';
import { type Injected, injectFile, joinFiles } from './inject/file.ts';
import { readSurroundings } from './inject/surroundings.ts';
import { findSources, type InputFile } from './manifests/files.ts';
import { isHelmTemplate, RENDER_CHART } from './manifests/helm.ts';
import { count, printProblems } from './manifests/problem.ts';
import { type FileText, readText } from './manifests/text.ts';
import { type SidecarFlags, sidecarSettings, withSidecarFlags } from './sidecar-flags.ts';

interface Options extends SidecarFlags {
  filename: string[];
}

const DETAILS = `
Every Pod, Deployment, StatefulSet, DaemonSet, ReplicaSet, ReplicationController,
Job and CronJob gets what the webhook would add, unless its pod has the label
modelpin.dev/inject: disabled or is in kube-system. A pod with the label
modelpin.dev/gate gets the gate in place of the sidecar. All else is printed as
it was written, Flux variables too. Helm charts in a directory are left out, with
a warning. If there is an error, nothing is printed and the exit code is 1.

Examples:
  modelpin inject -f app.yaml --sidecar-image registry.example.com/modelpin:0.3.0
  kustomize build . | modelpin inject -f - --sidecar-image "$IMAGE" | kubectl apply -f -`;

export function command(): Command {
  const inject = new Command('inject')
    .description('Print manifests with the sidecar or the gate added, for clusters that allow no webhook.')
    .requiredOption('-f, --filename <path...>', 'files, directories (recursive), or - for standard input');
  return withSidecarFlags(inject).addHelpText('after', DETAILS).action(run);
}

async function run({ filename, ...flags }: Options): Promise<void> {
  const settings = sidecarSettings(flags);
  const sources = [];
  for (const source of await findSources(filename)) sources.push(await readSource(source));
  const around = readSurroundings(sources.map(({ text }) => text ?? ''));
  const files: Injected[] = [];
  for (const { file, text, problem } of sources) {
    files.push(
      problem ? { text: '', json: false, workloads: 0, problems: [problem] } : injectFile(file, text, settings, around),
    );
  }

  const { errors } = printProblems(files.flatMap(({ problems }) => problems));
  // Half of the output, piped to `kubectl apply --prune`, would delete the other half.
  if (errors > 0) throw new Error(count(errors, 'error'));
  if (files.every(({ workloads }) => workloads === 0))
    console.error(`warning: no workload in ${count(files.length, 'file')}`);
  if (settings.pullSecrets?.length) {
    console.error("warning: a pod that lists pull secrets no longer gets its service account's, so list those too");
  }
  process.stdout.write(joinFiles(files));
}

async function readSource({ path, named, chart }: InputFile): Promise<FileText> {
  const leftOut = (file: string, what: string): FileText => ({
    file,
    problem: { file, message: `${what}${named ? '' : ', so it is left out'}: ${RENDER_CHART}`, warning: !named },
  });
  // The whole chart is left out, since its Chart.yaml and values are no manifests either.
  if (chart) return leftOut(chart, 'a Helm chart');
  const read = await readText(path);
  return isHelmTemplate(read.text ?? '', false) ? leftOut(read.file, 'a Helm template') : read;
}
