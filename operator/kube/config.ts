import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { delimiter, dirname, join } from 'node:path';
import { KubeConfig } from '@kubernetes/client-node';
import { messageOf } from '../../core/util/errors.ts';
import { secretText } from '../../core/util/secret-files.ts';

/**
 * The given file, else KUBECONFIG, else the pod's service account, else ~/.kube/config. The library's own search
 * would end at localhost:8080, and refuses the repeated names that kubectl allows in a list of files.
 * `inCluster` says whether the service account was chosen.
 */
export function loadClusterAccess(file: string | undefined, env: NodeJS.ProcessEnv, context?: string) {
  const config = new KubeConfig();
  if (!file && !context && !env.KUBECONFIG && env.KUBERNETES_SERVICE_HOST) {
    config.loadFromCluster();
    return { config, inCluster: true };
  }

  const paths = file ? [file] : (env.KUBECONFIG || join(env.HOME ?? homedir(), '.kube', 'config')).split(delimiter);
  const parts = paths.filter((path) => existsSync(path)).map(readConfig);
  if (parts.length === 0) {
    throw new Error(`found no kubeconfig at ${paths.join(' or ')}: give --kubeconfig, or set KUBECONFIG`);
  }
  // A name is looked up from the front, so the first file to define it wins, as with kubectl.
  config.loadFromOptions({
    clusters: parts.flatMap((part) => part.clusters),
    users: parts.flatMap((part) => part.users),
    contexts: parts.flatMap((part) => part.contexts),
    currentContext: context ?? parts.find((part) => part.currentContext)?.currentContext ?? '',
  });
  if (context && !config.getContextObject(context)) {
    throw new Error(
      `the kubeconfig has no context ${context}: it has ${config.contexts.map(({ name }) => name).join(', ')}`,
    );
  }
  if (context && !config.getCurrentCluster())
    throw new Error(`the kubeconfig lacks the cluster that context ${context} names`);
  if (!config.getCurrentCluster()) {
    throw new Error(`${paths.join(delimiter)} has no current context: choose one with 'kubectl config use-context'`);
  }
  return { config, inCluster: false };
}

function readConfig(path: string): KubeConfig {
  const config = new KubeConfig();
  try {
    config.loadFromString(secretText(readFileSync(path), 'it'));
    config.makePathsAbsolute(dirname(path));
  } catch (error) {
    // Past its first line, a YAML error quotes the file, credentials and all.
    throw new Error(`cannot read kubeconfig ${path}: ${messageOf(error).split('\n')[0]}`);
  }
  return config;
}
