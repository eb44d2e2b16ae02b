// What a container shows of the program that it runs.
import type { Container, Variable } from './pod.ts';

const MAX_COMMAND_LENGTH = 16 * 1024;

/** Where a command begins, and what may stand before its name: a mere mention, as in an `echo`, starts no server. */
export const COMMAND =
  /(?:^|[;&|(\n]|\s-\w{0,8}c\s|\s--\s)[ \t]{0,200}(?:(?:exec|nohup|env|then|do|\w{1,64}=\S{0,300})\s{1,20}){0,16}/
    .source;

export function commandLine({ command, args }: Container): string {
  return [...(command ?? []), ...(args ?? [])].join(' ').slice(0, MAX_COMMAND_LENGTH);
}

export function variable({ env }: Container, name: string): Variable | undefined {
  return env?.findLast((entry) => entry.name === name);
}

export function unquote(text: string): string {
  return text.replace(/["']/g, '').trim();
}

/** With no registry or owner, as mirrors and builds for other GPUs keep the last part. */
export function imageName(image: string | undefined): { name: string; tag: string } {
  const [path = ''] = (image ?? '').split('@', 1);
  const [name = '', tag = ''] = path.slice(path.lastIndexOf('/') + 1).split(':');
  return { name, tag };
}
