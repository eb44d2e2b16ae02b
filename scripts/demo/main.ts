// `npm start`: a tour of modelpin on real servers, all on loopback.
import { dirname } from 'node:path';
import { Command } from 'commander';
import { messageOf } from '../../core/util/errors.ts';
import { toolPath } from '../lab/tools.ts';
import { type Environment, IMPOSTOR, LLAMA_MODEL, MODEL, ORIGINAL, startEnvironment } from './environment.ts';
import { heading, say } from './print.ts';
import { TOUR } from './tour.ts';

const { stay, generated } = new Command('npm start --')
  .description(
    'Start a Kubernetes API server, the operator, two Ollamas, llama-server, a sidecar, gates and a registry, and show what modelpin does.',
  )
  .option('--stay', 'keep it all running afterwards, and print commands to try')
  .option('--generated', 'download no model: use a generated one, whose answers are gibberish')
  .parse()
  .opts<{ stay?: true; generated?: true }>();

function commandsToTry({ kubernetes, primary, sidecarUrl }: Environment): string {
  return `
    export KUBECONFIG='${kubernetes.kubeconfig}'
    export PATH='${dirname(toolPath('kubectl'))}:${dirname(primary.binary)}':"$PATH"

    kubectl get pinnedmodels,inferencebackends
    OLLAMA_HOST=${sidecarUrl} ollama run ${MODEL} 'Why is the sky blue?'
    curl -i ${sidecarUrl}/api/generate -d '{"model": "${MODEL}", "prompt": "Hello", "stream": false}'

    # Ollama's own client, answered by llama-server
    OLLAMA_HOST=${sidecarUrl} ollama run ${LLAMA_MODEL} 'Why is the sky blue?'

    # Re-point the tag on primary, see what happens, and put it back
    OLLAMA_HOST=${primary.url} ollama cp ${IMPOSTOR} ${MODEL}
    kubectl wait --for=condition=Degraded pinnedmodel/smollm2 && kubectl describe pinnedmodel smollm2
    OLLAMA_HOST=${primary.url} ollama cp ${ORIGINAL} ${MODEL}

    # Take primary out of use
    kubectl patch inferencebackend primary --type=merge -p '{"spec": {"suspend": true}}'
    sleep 1; curl -i ${sidecarUrl}/health
`;
}

try {
  heading('Setting up');
  const environment = await startEnvironment(!generated);
  for (const step of TOUR) await step(environment);
  if (!stay) {
    say("That is the tour. 'npm start -- --stay' keeps it all running, for you to try.");
    process.exit(0);
  }
  await Promise.all([environment.primary.restart(), environment.standby.restart()]);
  heading('Your turn');
  say('Both Ollamas are back. Ctrl-C stops everything. In another terminal:');
  console.log(commandsToTry(environment));
} catch (error) {
  console.error(`\nThe demo failed: ${messageOf(error)}`);
  process.exit(1);
}
