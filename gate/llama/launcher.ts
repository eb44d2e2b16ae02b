import { ServerArguments } from '../../core/llama/arguments.ts';
import type { ConnectionPool } from '../../core/upstream/connection-pool.ts';
import type { Dialer } from '../../core/upstream/dialer.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import { LLAMA_SERVER_PORT } from '../../core/util/ports.ts';
import { bootedAt, findProcess, isLocal, type LocalProcess } from '../local-process.ts';
import type { FairQueue } from '../queue/fair-queue.ts';
import type { Work } from '../queue/next.ts';
import type { Props } from './api.ts';
import type { FactCache } from './fact-cache.ts';
import type { Child } from './frozen.ts';
import type { Instance, Start } from './instance.ts';
import type { Place } from './place.ts';
import type { Problem } from './served-model.ts';
import type { LlamaTransport } from './transport.ts';
import type { View } from './watched-file.ts';

/** What starts the processes of a server whose files the gate only checks. */
export interface Launcher {
  readonly places: Place[];
  /** How often it is worth looking at, while it runs. */
  readonly pollMs: number;
  placeOf(model: string): Place;
  /** Looks at what runs now, and starts nothing. */
  survey(client: HttpClient): Promise<unknown>;
  /** The process that has this model, which is started if it has to be. */
  reach(client: HttpClient, model: string): Promise<Instance>;
  /** What the process's address says after an answer. Undefined if asking would start another. */
  recheck(client: HttpClient, instance: Instance): Promise<Props | undefined>;
  /** Those of the running requests that share a process with this one. Undefined if it may not start beside them. */
  sharing(next: Work, running: readonly Work[]): readonly Work[] | undefined;
  /** The child process that has loaded this model, if there is one. */
  children?(model: string): Promise<Child[]>;
  /** Why this model could not be started. */
  failure?(model: string): Problem | undefined;
  /** Finds out the files of those models that it has not run yet. */
  discover?(models: readonly string[]): void;
}

export interface LauncherOptions {
  client: ConnectionPool<LlamaTransport>;
  dial: Dialer;
  facts: FactCache;
  view: View;
  /** The server's own, if the gate was told them. */
  args: ServerArguments | undefined;
  queue(): FairQueue;
  closed: AbortSignal;
}

/** How the process on this port was started. With nothing better known, one on this machine began after the machine. */
export function startOn(port: number, { client, view }: LauncherOptions): Start {
  if (!isLocal(client.url)) return { since: 0, args: undefined, view };
  const argsOf = ({ command, variables }: LocalProcess) => new ServerArguments(command, variables);
  const listens = (each: LocalProcess) =>
    Number(argsOf(each).get('port') ?? (each.variables && LLAMA_SERVER_PORT)) === port;
  const found = findProcess('llama-server', listens);
  return {
    since: found?.startedAt ?? bootedAt(),
    args: found && argsOf(found),
    view: { ...view, folder: view.folder ?? found?.folder },
  };
}
