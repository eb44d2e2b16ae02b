import type { KubeConfig } from '@kubernetes/client-node';
import type { Command } from 'commander';
import { loadClusterAccess } from '../operator/kube/config.ts';
import { checkedBy } from './arguments.ts';
import { namespaceName } from './manifests/metadata.ts';

export interface ClusterFlags {
  kubeconfig?: string;
  context?: string;
  namespace?: string;
  allNamespaces?: boolean;
}

/** The flags that choose a cluster and a namespace, as kubectl has them. */
export function withClusterFlags(command: Command): Command {
  return command
    .option('-n, --namespace <name>', "default: the context's namespace", checkedBy(namespaceName))
    .option('-A, --all-namespaces', 'every namespace, whatever --namespace says')
    .option('--kubeconfig <file>', "default: $KUBECONFIG, else the pod's service account, else ~/.kube/config")
    .option('--context <name>', "default: the kubeconfig's current context");
}

/** `namespace` is null for all of them. */
export function chooseCluster(flags: ClusterFlags): { config: KubeConfig; namespace: string | null } {
  const { config } = loadClusterAccess(flags.kubeconfig, process.env, flags.context);
  const chosen = config.getContextObject(config.getCurrentContext());
  return { config, namespace: flags.allNamespaces ? null : (flags.namespace ?? (chosen?.namespace || 'default')) };
}
