import { z } from 'zod';
import { ServerArguments } from '../../core/llama/arguments.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import type { Work } from '../queue/next.ts';
import { askFor, StatusError, UNTIMED } from './api.ts';
import type { Instance, Start } from './instance.ts';
import type { Knowledge } from './knowledge.ts';
import { Place } from './place.ts';

const running = z.object({
  running: z.array(z.object({ model: z.string(), cmd: z.string().optional() })).nullable(),
});

/** A word of a command line, as a shell would split it. */
const WORD = /(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+/gs;

/** llama-swap, which starts a llama-server for each model when it is asked for, and stops others to make room. */
export class Swap {
  readonly #places = new Map<string, Place>();
  /** The pairs of models that it has been seen to run at once. */
  readonly #together = new Set<string>();
  /** The names that it has listed as running. Any other may be an alias, whose absence from a list says nothing. */
  readonly #ownNames = new Set<string>();
  /** For each model that runs, the time of the last list without it. */
  #since = new Map<string, number | undefined>();
  #surveyedAt: number | undefined;
  readonly #knowledge: Knowledge;
  readonly #describe: (args: ServerArguments | undefined) => Start;

  constructor(knowledge: Knowledge, describe: (args: ServerArguments | undefined) => Start) {
    this.#knowledge = knowledge;
    this.#describe = describe;
  }

  get places(): Place[] {
    return [...this.#places.values()];
  }

  placeOf(model: string): Place {
    const path = (route: string) => `/upstream/${encodeURIComponent(model)}${route}`;
    const place = this.#places.get(model) ?? new Place({ model, path, isChild: true }, this.#knowledge);
    this.#places.set(model, place);
    return place;
  }

  /** Checks and call are separate requests, and a swap between them would load a model twice. */
  fits(next: Work, others: readonly Work[]): boolean {
    return others.every(({ model }) => model === next.model || this.#together.has(`${model} ${next.model}`));
  }

  /** The command of each model that runs now. */
  async survey(client: HttpClient): Promise<Map<string, string | undefined>> {
    const askedAt = Date.now();
    const listed = (await askFor(client, { method: 'GET', path: '/running' }, running)).running ?? [];
    const commands = new Map(listed.map(({ model, cmd }) => [model, cmd]));
    if (askedAt < (this.#surveyedAt ?? 0)) return commands;
    this.#since = new Map(
      listed.map(({ model }) => [model, this.#since.has(model) ? this.#since.get(model) : this.#surveyedAt]),
    );
    this.#surveyedAt = askedAt;
    for (const { model } of listed) this.#ownNames.add(model);
    for (const [model, place] of this.#places) {
      if (listed.length === 0 || (this.#ownNames.has(model) && !commands.has(model))) place.absent(askedAt);
    }
    const names = [...commands.keys()].filter((model) => this.#places.get(model)?.isRunning).map(canonicalName);
    for (const one of names) for (const other of names) this.#together.add(`${one} ${other}`);
    return commands;
  }

  /** Has the model loaded, if it is not. */
  async look(client: HttpClient, model: string): Promise<Instance> {
    const place = this.placeOf(model);
    await this.survey(client);
    const describe = async () => {
      const commands = await this.survey(client);
      const meant = commands.has(model) ? [model] : [...commands.keys()];
      const command = meant.length === 1 ? commands.get(meant[0] ?? '') : undefined;
      const start = this.#describe(command === undefined ? undefined : new ServerArguments(wordsOf(command)));
      const since = meant.length > 0 ? Math.min(...meant.map((each) => this.#since.get(each) ?? 0)) : 0;
      return { ...start, since: Math.max(start.since, since), fetchedBy: since > 0 ? Date.now() : undefined };
    };
    return place.look(client, describe, UNTIMED).catch((error: unknown) => {
      if (error instanceof StatusError && error.status === 404)
        throw new UpstreamError('drift', `llama-swap has no model ${model}`);
      throw error;
    });
  }
}

function wordsOf(command: string): string[] {
  const lines = command.replace(/^\s*#.*$/gm, '').replace(/\\\s*\n/g, ' ');
  const unquote = (word: string) =>
    word.replace(
      /"((?:\\.|[^"\\])*)"|'([^']*)'|\\(.)/gs,
      (_, double?: string, single?: string, escaped?: string) =>
        double?.replace(/\\(["\\])/g, '$1') ?? single ?? escaped ?? '',
    );
  return (lines.match(WORD) ?? []).map(unquote);
}
