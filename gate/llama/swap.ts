import * as z from 'zod';
import { ServerArguments } from '../../core/llama/arguments.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import { ownIdentity } from '../callers/caller.ts';
import type { Work } from '../queue/next.ts';
import type { Props } from './api.ts';
import { askFor, readProps, StatusError, UNTIMED } from './api.ts';
import type { Child } from './frozen.ts';
import type { Instance, Start } from './instance.ts';
import type { Launcher, LauncherOptions } from './launcher.ts';
import { startOn } from './launcher.ts';
import { Place } from './place.ts';
import type { Problem } from './served-model.ts';
import { swapChildren } from './swap-children.ts';

const running = z.object({
  running: z.array(z.object({ model: z.string(), cmd: z.string().optional() })).nullable(),
});

const RETRY_MS = 60_000;
/** A start goes on when the request that caused it has left, but not for longer than this. */
const LONGEST_START_MS = 30 * 60_000;
/** A word of a command line, as a shell would split it. */
const WORD = /(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|[^\s"'\\])+/gs;

/** llama-swap, which starts a llama-server for each model when it is asked for, and stops others to make room. */
export class Swap implements Launcher {
  /** It logs each question. */
  readonly pollMs = 5000;
  readonly #places = new Map<string, Place>();
  /** The pairs of models that it has been seen to run at once. */
  readonly #together = new Set<string>();
  /** The names that it has listed as running. Any other may be an alias, whose absence from a list says nothing. */
  readonly #ownNames = new Set<string>();
  /** For each model that runs, the time of the last list without it. */
  #since = new Map<string, number | undefined>();
  #surveyedAt: number | undefined;
  /** When each model that may still be loading was asked for. Earlier releases list a model only once it is ready. */
  readonly #starting = new Map<string, number>();
  /** Why it could not start a model, and when. */
  readonly #failures = new Map<string, { problem: Problem; at: number }>();
  readonly #options: LauncherOptions;
  #discovering = false;

  constructor(options: LauncherOptions) {
    this.#options = options;
  }

  get places(): Place[] {
    return [...this.#places.values()];
  }

  placeOf(model: string): Place {
    const path = (route: string) => `/upstream/${encodeURIComponent(model)}${route}`;
    const place = this.#places.get(model) ?? new Place({ model, path, isChild: true }, this.#options.facts);
    this.#places.set(model, place);
    return place;
  }

  /** Checks and call are separate requests, and a swap between them would load a model twice. */
  sharing(next: Work, running: readonly Work[]): Work[] | undefined {
    const fits = running.every(({ model }) => model === next.model || this.#together.has(`${model} ${next.model}`));
    return fits ? running.filter(({ model }) => model === next.model) : undefined;
  }

  failure(model: string): Problem | undefined {
    return this.#failures.get(model)?.problem;
  }

  /** The command of each model that runs now. */
  async survey(client: HttpClient): Promise<Map<string, string | undefined>> {
    const askedAt = Date.now();
    const listed = (await askFor(client, { method: 'GET', path: '/running' }, running)).running ?? [];
    const commands = new Map(listed.map(({ model, cmd }) => [model, cmd]));
    if (askedAt < (this.#surveyedAt ?? 0)) return commands;
    const since = this.#surveyedAt && this.#beforeStarts(this.#surveyedAt);
    this.#since = new Map(listed.map(({ model }) => [model, this.#since.has(model) ? this.#since.get(model) : since]));
    this.#surveyedAt = askedAt;
    for (const { model } of listed) this.#ownNames.add(model);
    for (const [model, place] of this.#places) {
      if (listed.length === 0 || (this.#ownNames.has(model) && !commands.has(model)))
        place.absent(this.#beforeStarts(askedAt));
    }
    for (const [model, at] of this.#starting) {
      if (commands.has(model) || askedAt - at > LONGEST_START_MS) this.#starting.delete(model);
    }
    const names = [...commands.keys()].filter((model) => this.#places.get(model)?.isRunning).map(canonicalName);
    for (const one of names) for (const other of names) this.#together.add(`${one} ${other}`);
    return commands;
  }

  async reach(client: HttpClient, model: string): Promise<Instance> {
    const place = this.placeOf(model);
    const isListed = (await this.survey(client)).has(model);
    if (!isListed && !this.#starting.has(model)) this.#starting.set(model, Date.now());
    try {
      const instance = await place.look(client, () => this.#describe(client, model), UNTIMED);
      this.#failures.delete(model);
      this.#starting.delete(model);
      return instance;
    } catch (cause) {
      if (!(cause instanceof StatusError) || cause.status === 429) throw cause;
      this.#starting.delete(model);
      const error = cause.status === 404 ? new UpstreamError('drift', `llama-swap has no model ${model}`) : cause;
      const message = [error.message, error.details.quote].filter(Boolean).join(': ');
      this.#failures.set(model, { problem: { reason: 'ServerError', message }, at: performance.now() });
      throw error;
    }
  }

  async recheck(client: HttpClient, { address }: Instance): Promise<Props | undefined> {
    return (await this.survey(client)).has(address.model) ? readProps(client, address, UNTIMED) : undefined;
  }

  children(model: string): Promise<Child[]> {
    return swapChildren(this.#options, (name) => name === model || !this.#ownNames.has(model));
  }

  /** It tells a model's files only while that runs, so each is started once, behind all requests. */
  async discover(models: readonly string[]): Promise<void> {
    if (this.#discovering) return;
    const { client, queue, closed: signal } = this.#options;
    const start = async (model: string): Promise<void> => {
      const turn = await queue().turn({
        caller: ownIdentity('check'),
        model: canonicalName(model),
        background: true,
        signal,
      });
      await client.use((connection) => this.reach(connection, model), signal).finally(turn.release);
    };
    this.#discovering = true;
    // A failure is kept for the report.
    for (const model of models) if (this.#isDue(model)) await start(model).catch(() => {});
    this.#discovering = false;
  }

  /** A list that was asked for at this time shows only that its absent models had not begun by the time returned. */
  #beforeStarts(time: number): number {
    return Math.min(time, ...this.#starting.values());
  }

  #isDue(model: string): boolean {
    const [failure, { instance, isRunning }] = [this.#failures.get(model), this.placeOf(model)];
    if (failure) return performance.now() - failure.at > RETRY_MS;
    return !instance || (!isRunning && instance.isOutdated);
  }

  /** Under an alias, any of the models that run may be the one. */
  async #describe(client: HttpClient, model: string): Promise<Start> {
    const commands = await this.survey(client);
    const meant = commands.has(model) ? [model] : [...commands.keys()];
    const command = meant.length === 1 ? commands.get(meant[0] ?? '') : undefined;
    const told = command === undefined ? undefined : new ServerArguments(wordsOf(command));
    const { since: started = 0, args = told, view } = startOn(Number(told?.get('port')), this.#options);
    const since = meant.length > 0 ? Math.min(...meant.map((each) => this.#since.get(each) ?? 0)) : 0;
    return { since: Math.max(started, since), fetchedBy: since > 0 ? Date.now() : undefined, args, view };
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
