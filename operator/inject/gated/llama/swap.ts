// llama-swap, which starts a llama-server for each model, as a file says that the pod does not show.

import { LLAMA_SERVER_PORT } from '../../../../core/util/ports.ts';
import { failed, type Resolved } from '../../../compile/resources.ts';
import { type Subject, UPSTREAM_HOST } from '../server.ts';
import { type Address, addressOf, USE_GATE_TLS } from './address.ts';
import { type Edit, type Launch, withArguments } from './launch.ts';
import { isUnifiedImage } from './program.ts';
import { expand } from './variables.ts';

/** Go takes one dash or two, and a value after `=` or as the next word. */
const LISTEN = /^--?listen(=|$)/;
const TLS = /^--?tls-(?:cert|key)-file/;
/** The CMD of the unified image, less its address. Any argument takes the place of all of it. */
const UNIFIED_ARGUMENTS = ['-config', '/etc/llama-swap/config/config.yaml', '-watch-config'];

export function swapAddress(subject: Subject, { container, args, start, values }: Launch): Resolved<Address> {
  const unsupported = (cause: string) => failed('Unsupported', `container ${container.name} ${cause}`);
  if (start === undefined)
    return unsupported('starts llama-swap in a script, which injection does not edit: run it with no shell');
  const [tls] = args.flatMap((arg) => TLS.exec(arg) ?? []);
  if (tls) return unsupported(`gives llama-swap ${tls}, which cannot be used behind the gate: ${USE_GATE_TLS}`);

  const written = args.flatMap((arg, at) => (LISTEN.test(arg) ? arg.replace(LISTEN, '') || (args[at + 1] ?? '') : []));
  const address = expand(written.at(-1) || `:${LLAMA_SERVER_PORT}`, values);
  const [, host = address, port = address] = /^(.*):([^:]*)$/.exec(address) ?? [];
  return addressOf(subject, host, port);
}

export function moveSwap(launch: Launch, port: number): Edit {
  const address = `${UPSTREAM_HOST}:${port}`;
  const own = launch.words.length === 0 && isUnifiedImage(launch.container) ? UNIFIED_ARGUMENTS : launch.args;
  const args = own.map((arg, at) => {
    if (LISTEN.exec(own[at - 1] ?? '')?.[1] === '') return address;
    return LISTEN.exec(arg)?.[1] ? arg.replace(/=.*/s, `=${address}`) : arg;
  });
  if (!own.some((arg) => LISTEN.test(arg))) args.push('-listen', address);
  // Its images have every llama-server listen on every address, where callers could go round the gate.
  return { ...withArguments(launch, args), variables: { LLAMA_ARG_HOST: UPSTREAM_HOST } };
}
