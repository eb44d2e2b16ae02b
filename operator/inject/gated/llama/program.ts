// Whether a container runs llama-server or llama-swap, and how much of its command line the pod shows.
import { ServerArguments } from '../../../../core/llama/arguments.ts';
import { COMMAND, commandLine, imageName, unquote } from '../../command.ts';
import type { Container } from '../../pod.ts';

const NAME = /(?:[\w./-]{0,100}\/)?llama-(server|swap)/.source;
const PROGRAM = new RegExp(`^${NAME}$`);
const IN_SCRIPT = new RegExp(`${COMMAND}["']?${NAME}["']?(?=[\\s;&]|$)`);
/** Programs that run the rest of their arguments, and what else those may be given first. */
const WRAPPER = /^(?:.*\/)?(?:tini|dumb-init|catatonit|env|nice|numactl|taskset|stdbuf)$/;
const WRAPPER_OPTION = /^(?:-|[\d,-]+$)/;
const SERVER_IMAGE = /^llama[._-]?(?:cpp|(?:cpp[_-])?server)$/;
/** The entrypoint of llama.cpp's `full` image takes one of these first. */
const SERVER_TOOL = ['--server', '-s'];

export interface Program {
  name: 'llama-server' | 'llama-swap';
  /** `command`, then `args`. */
  words: string[];
  /** Where the program's own arguments begin among the words. Undefined if a script starts it. */
  start: number | undefined;
  /** Its arguments as written. For a script they are a guess, good for finding flags and for nothing else. */
  args: string[];
  /** Its image or its command names it. Otherwise only its variables or flags suggest it. */
  named: boolean;
}

/** Variables count only if no container names the program, as charts often give all containers the same ones. */
export function findLlama(containers: readonly Container[]): Container[] {
  const named = containers.filter((container) => programOf(container).named);
  return named.length > 0 ? named : containers.filter(mayServe);
}

/** Of the one container that has been chosen, so less is enough. */
export function looksLikeLlama(container: Container): boolean {
  const { named, args } = programOf(container);
  const given = new ServerArguments(args);
  const hasFlags = given.get('model')?.endsWith('.gguf') || given.get('hub') || given.get('modelsDir');
  return named || mayServe(container) || Boolean(hasFlags);
}

function mayServe({ env, image, command }: Container): boolean {
  const hasVariables = env?.some(({ name }) => name.startsWith('LLAMA_ARG_'));
  const { name } = imageName(image);
  return Boolean(hasVariables || (command?.length && (SERVER_IMAGE.test(name) || name === 'llama-swap')));
}

export function programOf(container: Container): Program {
  const words = [...(container.command ?? []), ...(container.args ?? [])];
  const from = (start: number, kind: string | undefined, named: boolean): Program => ({
    name: kind === 'swap' ? 'llama-swap' : 'llama-server',
    words,
    start,
    args: words.slice(start),
    named,
  });
  const isWrapped = WRAPPER.test(words[0] ?? '');
  const at = isWrapped ? words.findIndex((word) => !WRAPPER.test(word) && !WRAPPER_OPTION.test(word)) : 0;
  const direct = PROGRAM.exec(words[at] ?? '');
  if (direct) return from(at + 1, direct[1], true);

  const { name, tag } = imageName(container.image);
  const byImage = name === 'llama-swap' ? 'swap' : 'server';
  if (!container.command?.length) {
    if (name === 'llama.cpp' && SERVER_TOOL.includes(words[0] ?? '')) return from(1, byImage, true);
    const isServer = name === 'llama-swap' || (SERVER_IMAGE.test(name) && !/^(?:full|light)/.test(tag));
    // Its first argument would be a flag, so any other word is a program: the image has no entrypoint.
    if (words[0]?.startsWith('-') ?? true) return from(0, byImage, isServer);
  }

  const line = commandLine(container);
  const script = IN_SCRIPT.exec(line);
  const args = script ? line.slice(script.index + script[0].length).split(/[\s\\;]+/) : [];
  return { ...from(0, script?.[1] ?? byImage, Boolean(script)), start: undefined, args: args.map(unquote) };
}

/** Whether the image is llama.cpp's or llama-swap's own, on any mirror. Those are Ubuntu, and listen everywhere. */
export function isOfficialImage({ image }: Container): boolean {
  return ['llama.cpp', 'llama-swap'].includes(imageName(image).name);
}

/** llama-swap's other image, which has its flags in CMD. */
export function isUnifiedImage({ image }: Container): boolean {
  const { name, tag } = imageName(image);
  return name === 'llama-swap' && tag.startsWith('unified');
}

/** Undefined if the pod does not show it. With a wrong one, the gate would check another file than the server loads. */
export function workingDirectory(container: Container): string | undefined {
  const { start, named } = programOf(container);
  if (start === undefined && (!named || /\b(?:cd|pushd)\s/.test(commandLine(container)))) return undefined;
  if (container.workingDir) return container.workingDir;
  if (isUnifiedImage(container)) return '/models';
  return isOfficialImage(container) ? '/app' : undefined;
}
