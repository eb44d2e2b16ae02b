import { type Command, InvalidArgumentError, Option } from 'commander';
import { describeIssues, parseObject } from '../core/util/json.ts';
import {
  DEFAULT_RESOURCES,
  type Env,
  envSchema,
  type Resources,
  resourcesSchema,
  type SidecarSettings,
} from '../operator/inject/settings.ts';
import { list } from './values.ts';

export interface SidecarFlags {
  sidecarImage?: string;
  sidecarPullPolicy?: string;
  sidecarPullSecrets?: string[];
  sidecarResources: Resources;
  gateResources: Resources;
  registryProxy?: string;
  sidecarEnv?: Env;
}

/** Adds the flags that shape the injected container. The webhook and `modelpin inject` take the same ones. */
export function withSidecarFlags(command: Command): Command {
  return command
    .option('--sidecar-image <image>', 'your build of the modelpin image', image)
    .addOption(
      new Option('--sidecar-pull-policy <policy>', 'its pull policy').choices(['Always', 'IfNotPresent', 'Never']),
    )
    .option('--sidecar-pull-secrets <names>', "Secrets to pull it with, in each pod's namespace, with commas", list)
    .option('--sidecar-resources <json>', 'its requests and limits', resources, DEFAULT_RESOURCES)
    .option('--sidecar-env <json>', "more variables for it, as a container's env", env)
    .option('--gate-resources <json>', "the gate's requests and limits", resources, DEFAULT_RESOURCES)
    .option('--registry-proxy <url>', "an HTTP proxy for gates' registry traffic, with no user or password");
}

export function sidecarSettings(flags: SidecarFlags): SidecarSettings {
  if (!flags.sidecarImage) throw new Error('give --sidecar-image: your build of the modelpin image');
  return {
    image: flags.sidecarImage,
    pullPolicy: flags.sidecarPullPolicy,
    pullSecrets: flags.sidecarPullSecrets,
    resources: flags.sidecarResources,
    gateResources: flags.gateResources,
    registryProxy: flags.registryProxy === undefined ? undefined : proxyOrigin(flags.registryProxy),
    env: flags.sidecarEnv,
  };
}

/** Not an option's parser, whose error would quote the password. */
function proxyOrigin(text: string): string {
  const url = URL.parse(text);
  if (url && /^https?:$/.test(url.protocol) && url.href === `${url.origin}/`) return url.origin;
  throw new Error(
    "--registry-proxy must be http://HOST:PORT or https://HOST:PORT, with no login: it is written into each gate's pod. Name a Secret in the pod annotation modelpin.dev/gate-registry-proxy-auth",
  );
}

function image(text: string): string {
  if (/^[\w[][\w.:/@[\]-]*$/.test(text) && !text.includes('//')) return text;
  throw new InvalidArgumentError('Give an image such as registry.example.com/modelpin:0.3.0.');
}

function env(text: string): Env {
  const list = parseObject(`{"env":${text}}`)?.env;
  if (!Array.isArray(list)) throw new InvalidArgumentError('Give JSON such as [{"name":"TZ","value":"UTC"}].');
  const { data, error } = envSchema.safeParse(list);
  if (error) throw new InvalidArgumentError(`${describeIssues(error.issues)}.`);
  return data;
}

function resources(text: string): Resources {
  const json = parseObject(text);
  if (!json) throw new InvalidArgumentError(`Give JSON such as ${JSON.stringify(DEFAULT_RESOURCES)}.`);
  const { data, error } = resourcesSchema.safeParse(json);
  if (error) throw new InvalidArgumentError(`${describeIssues(error.issues)}.`);
  return data;
}
