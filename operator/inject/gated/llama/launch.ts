import { ServerArguments, type Setting } from '../../../../core/llama/arguments.ts';
import type { Container } from '../../pod.ts';
import type { ServerChanges } from '../server.ts';
import { type Program, programOf } from './program.ts';
import { expand, type Values, valuesOf } from './variables.ts';

/** How a container starts its server, as far as the pod shows. */
export interface Launch extends Program {
  container: Container;
  values: Values;
  /** From the expanded arguments and variables. */
  given: ServerArguments;
}

export type Edit = Pick<ServerChanges, 'command' | 'args' | 'variables'>;

const FLAGS = { host: '--host', port: '--port', presets: '--models-preset' } as const;
export type NewSettings = Partial<Record<keyof typeof FLAGS, string>>;

export function launchOf(container: Container): Launch {
  const program = programOf(container);
  const values = valuesOf(container);
  const expanded = program.args.map((arg) => expand(arg, values));
  return { ...program, container, values, given: new ServerArguments(expanded, Object.fromEntries(values)) };
}

/** As the user wrote it: a flag, or else a variable. Undefined if it is not set. */
export function spellingOf({ given, args }: Launch, setting: Setting): string | undefined {
  const at = given.positions(setting).at(-1);
  return at === undefined ? given.get(setting) && ServerArguments.variableOf(setting) : args[at - 1];
}

/** Sets these for llama-server: by flags, which beat variables, wherever flags can be given. */
export function withSettings(launch: Launch, settings: NewSettings): Edit {
  const entries = Object.entries(settings) as [keyof typeof FLAGS, string][];
  // Arguments where there were none would take the place of the image's CMD.
  if (launch.start === undefined || launch.words.length === 0)
    return { variables: Object.fromEntries(entries.map(([name, value]) => [ServerArguments.variableOf(name), value])) };

  const args = [...launch.args];
  for (const [name, value] of entries) {
    // A repeated flag works, but draws a warning from the server.
    const positions = launch.given.positions(name);
    for (const at of positions) args[at] = value;
    if (positions.length === 0) args.push(FLAGS[name], value);
  }
  return { ...withArguments(launch, args), variables: {} };
}

/** The container's `command` and `args`, where they change, for the program to get these arguments. */
export function withArguments({ container, words, start }: Launch, own: string[]): Omit<Edit, 'variables'> {
  const all = [...words.slice(0, start), ...own];
  const { command = [], args = [] } = container;
  // New words go where the last ones are.
  const split = args.length === 0 && command.length > 1 ? all.length : command.length;
  const changed = (before: string[], after: string[]) => (before.join('\0') === after.join('\0') ? undefined : after);
  return { command: changed(command, all.slice(0, split)), args: changed(args, all.slice(split)) };
}

/** The container as it will be. */
export function edited(container: Container, { command, args, variables }: Edit): Container {
  const { env = [] } = container;
  const entries = Object.entries(variables).map(([name, value]) => ({ name, value }));
  const replaced = env.map((entry) => entries.find(({ name }) => name === entry.name) ?? entry);
  return {
    ...container,
    command: command ?? container.command,
    args: args ?? container.args,
    env: [...replaced, ...entries.filter((entry) => !replaced.includes(entry))],
  };
}
