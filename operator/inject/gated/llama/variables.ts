// A container's variables as the kubelet expands them, and their copies in the gate's container.
import type { V1EnvFromSource, V1EnvVar } from '@kubernetes/client-node';
import { SERVER_VARIABLE_PREFIX } from '../../../../core/llama/arguments.ts';
import { isObject } from '../../../../core/util/json.ts';
import type { Container, Variable } from '../../pod.ts';

/** `$$` is a dollar sign, and keeps what follows from being a reference. */
const REFERENCE = /\$\$|\$\(([^)]{1,253})\)/g;
/** Bounds the work that one pod can ask of the webhook. */
const MAX_LENGTH = 4096;

export type Values = ReadonlyMap<string, string>;

/** One that the pod does not show stands as a reference to itself. */
export function valuesOf({ env = [] }: Container): Values {
  const values = new Map<string, string>();
  for (const { name, value = '', valueFrom } of env) values.set(name, valueFrom ? `$(${name})` : expand(value, values));
  return values;
}

export function expand(text: string, values: Values): string {
  let room = MAX_LENGTH;
  return text.slice(0, MAX_LENGTH).replace(REFERENCE, (whole, name: string | undefined) => {
    const value = name === undefined ? '$' : (values.get(name) ?? whole);
    room -= value.length;
    return room < 0 ? whole : value;
  });
}

/** Whether an expanded text still has a part for the kubelet, a shell or Flux to fill in. */
export function isHidden(text: string): boolean {
  return text.includes('$');
}

/** Gives the gate those of the server's variables that it needs, under a prefix, so that the kubelet expands both alike. */
export class VariableCopies {
  readonly #server: Container;
  /** The first place of each name in `env`. */
  readonly #places = new Map<string, number>();
  readonly #wanted = new Set<string>();

  constructor(server: Container) {
    this.#server = server;
    for (const [at, { name }] of (server.env ?? []).entries()) if (!this.#places.has(name)) this.#places.set(name, at);
  }

  /** The text for the gate's container. An entry of `env` can refer only to those `before` it. */
  rewrite(text: string, before = Number.POSITIVE_INFINITY): string {
    return text.replace(REFERENCE, (whole, name: string | undefined) => {
      if (name === undefined) return whole;
      const isSet = (this.#places.get(name) ?? before) < before;
      // Any other is a Service's, which both containers have, or stays as it is written.
      if (!isSet && !this.#server.envFrom?.length) return whole;
      this.#wanted.add(name);
      return `$(${SERVER_VARIABLE_PREFIX}${name})`;
    });
  }

  /** What the texts rewritten so far refer to, and with `settings` all of llama-server's own. */
  copy(settings: boolean): { env: V1EnvVar[]; envFrom: V1EnvFromSource[] | undefined } {
    const { env = [], envFrom = [] } = this.#server;
    const copies: V1EnvVar[] = [];
    // Backwards, as each may want earlier ones.
    for (const [at, entry] of [...env.entries()].reverse()) {
      if (!this.#wanted.has(entry.name) && !(settings && entry.name.startsWith('LLAMA_ARG_'))) continue;
      const source = entry.valueFrom ? this.#sourceOf(entry) : { value: this.rewrite(entry.value ?? '', at) };
      copies.push({ name: SERVER_VARIABLE_PREFIX + entry.name, ...source });
    }
    const sources = envFrom.map((source) => ({ ...source, prefix: SERVER_VARIABLE_PREFIX + (source.prefix ?? '') }));
    const needsSources = sources.length > 0 && (settings || this.#wanted.size > 0);
    return { env: copies.reverse(), envFrom: needsSources ? sources : undefined };
  }

  /** A resource with no container's name would be the gate's own. */
  #sourceOf({ valueFrom = {} }: Variable): { valueFrom: object } {
    const { resourceFieldRef: field } = valueFrom;
    if (!isObject(field) || field.containerName) return { valueFrom };
    return { valueFrom: { resourceFieldRef: { ...field, containerName: this.#server.name } } };
  }
}
