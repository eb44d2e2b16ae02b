import { OLLAMA_PORT } from '../../core/util/ports.ts';
import { COMMAND, commandLine, imageName, unquote, variable } from './command.ts';
import { allContainers, type Container, type Pod } from './pod.ts';

/** Bounds the work that one pod can ask of the webhook. */
const MAX_HOST_LENGTH = 300;
const SCHEME_PORTS = new Map([
  ['http', 80],
  ['https', 443],
]);

/** `start` is Ollama's other name for `serve`. */
const SERVE = new RegExp(`(${COMMAND})["']?(?:[\\w./-]{0,100}/)?ollama["']?\\s+(?:serve|start)(?![\\w-])`);
const CLIENT = /(?:^|[\s/;&|("'])ollama["']?\s+(?:pull|push|run|create|list|ls|ps|show|cp|rm|stop)(?![\w-])/;
/** By its name, a script that starts a server rather than one that calls it. */
const SCRIPT = /\b(?:start|serve|run|entry|init)[\w-]{0,30}(?:\.sh)?(?:\s|$)/;
const EVERY_INTERFACE = /^(?:https?:\/\/)?(?:0\.0\.0\.0|\[::\]|::$|:\d)/;
const SERVER_VARIABLE =
  /^OLLAMA_(?:MODELS|ORIGINS|KEEP_ALIVE|NUM_PARALLEL|CONTEXT_LENGTH|MAX_LOADED_MODELS|MAX_QUEUE|FLASH_ATTENTION)$/;

/** The containers that run Ollama's server, init containers too. Many declare no port, so none is looked for. */
export function findOllama(pod: Pod): Container[] {
  return allContainers(pod).filter(serves);
}

/** Ollama's image is also its client, and clients set OLLAMA_HOST too, so neither is enough. */
function serves(container: Container): boolean {
  const { image, command, args, env } = container;
  const line = commandLine(container);
  if (SERVE.test(line)) return true;
  if (CLIENT.test(line)) return false;

  const host = variable(container, 'OLLAMA_HOST');
  const binds = EVERY_INTERFACE.test(unquote(host?.value ?? ''));
  const tuned = Boolean(env?.some(({ name }) => SERVER_VARIABLE.test(name)));
  if (!isOllamaImage(image ?? '')) return binds && tuned;
  // The image's entrypoint is `ollama`, and its default argument `serve`.
  if (!command?.length) return ['serve', 'start'].includes(args?.[0] ?? 'serve');
  // A script cannot be read from here. One that is a client would be told where its server is.
  return binds || (!host && (tuned || SCRIPT.test(line)));
}

export function isOllamaImage(image: string): boolean {
  return imageName(image).name === 'ollama';
}

/** Ollama's port, which is undefined if the pod does not show it, and whether the command line is what sets it. */
export function listener(container: Container): { port: number | undefined; inCommand: boolean } {
  const line = commandLine(container);
  const serve = SERVE.exec(line);
  const beforeServe = serve ? line.slice(0, serve.index) + serve[1] : '';
  const assigned = [...beforeServe.matchAll(/\bOLLAMA_HOST=([^\s;&]+)/g)].at(-1)?.[1];
  const entry = variable(container, 'OLLAMA_HOST');
  if (assigned === undefined && !entry)
    return { port: container.envFrom?.length ? undefined : OLLAMA_PORT, inCommand: false };

  const written = assigned ?? (entry?.valueFrom ? undefined : (entry?.value ?? ''));
  const host = written
    ?.slice(0, MAX_HOST_LENGTH)
    .replace(/\$\((\w+)\)/g, (whole, name: string) => variable(container, name)?.value ?? whole);
  const port = host === undefined ? undefined : portOf(unquote(host));
  return { port, inCommand: port !== undefined && assigned !== undefined };
}

/** As Ollama reads OLLAMA_HOST: a scheme changes the default port. Undefined if a variable could hide the port. */
function portOf(host: string): number | undefined {
  const [, scheme = '', authority = ''] = /^(?:(\w+):\/\/)?([^/]*)/.exec(host) ?? [];
  const digits = /^(?:\[.*\]|[^:]*):(\d+)$/.exec(authority)?.[1];
  if (digits && Number(digits) <= 65535) return Number(digits);
  return authority.includes('$') ? undefined : (SCHEME_PORTS.get(scheme) ?? OLLAMA_PORT);
}
