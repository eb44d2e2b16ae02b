import { hash } from 'node:crypto';
import { globSync, readFileSync } from 'node:fs';
import { join, posix } from 'node:path';
import type { ServerArguments } from '../../core/llama/arguments.ts';
import type { ModelHeader } from '../../core/llama/header.ts';
import { capabilitiesOf } from '../../core/llama/header.ts';
import type { Lock, LockedFile, Role } from '../../core/llama/lock.ts';
import { filesOf, ROLES, shardsOf } from '../../core/llama/lock.ts';
import type { Stamp } from '../../core/store/stamp.ts';
import { short } from '../../core/upstream/pin.ts';
import type { HttpClient } from '../../core/upstream/short-reply.ts';
import { messageOf } from '../../core/util/errors.ts';
import { sum } from '../../core/util/sum.ts';
import { clip, quoted } from '../../core/util/text.ts';
import type { Adapter, Address, Props } from './api.ts';
import { adapters as adapterList, askFor, UNTIMED } from './api.ts';
import type { FactCache } from './fact-cache.ts';
import type { ServedModel, Standing } from './served-model.ts';
import { refused } from './served-model.ts';
import type { View } from './watched-file.ts';
import { WatchedFile } from './watched-file.ts';

/** Where `-hf` keeps a file. */
const SNAPSHOT = /^(.*\/snapshots\/[0-9a-f]{40})\//s;
const RESTART = 'restart llama-server';

/** How a process came to run, as far as the gate can tell. */
export interface Start {
  /** It cannot have read a file before this time. Unset if its files are known not to have changed. */
  since?: number;
  /** If the gate saw it start: by when it had fetched the files that it fetches itself. */
  fetchedBy?: number | undefined;
  args: ServerArguments | undefined;
  view: View;
}

/** One llama-server process with a model, and whether the files that it has loaded are those of a lock. */
export class Instance {
  readonly address: Address;
  readonly props: Props;
  readonly identity: string;
  readonly args: ServerArguments | undefined;
  /** With the scales that it had when it was first seen. */
  readonly adapters: Adapter[];
  readonly #files: Record<Role, WatchedFile[]>;
  readonly #facts: FactCache;
  readonly #models = new WeakMap<Lock, ServedModel>();
  /** Why no lock can be tied to it. */
  readonly #obstacle: Standing | undefined;
  /** The gate did not see its files before it was started. */
  readonly #wasStartedUnseen: boolean;
  #header: ModelHeader | Error | undefined;
  #reading: Promise<void> | undefined;

  private constructor(address: Address, props: Props, adapters: Adapter[], start: Start, facts: FactCache) {
    const { args, view } = start;
    this.address = address;
    this.props = props;
    this.identity = identityOf(props);
    this.args = args;
    this.adapters = adapters;
    this.#facts = facts;
    this.#wasStartedUnseen = start.since !== undefined;
    const watch = (paths: (string | undefined)[]) =>
      paths.flatMap((path) => (path ? watched(path, start, facts, this.identity) : []));
    this.#files = {
      weights: watch(shardsOf(props.model_path)),
      projector: this.#senses.length > 0 ? watch([args?.get('projector') ?? fetchedProjector(props, start)]) : [],
      draft: watch(shardsOf(args?.get('draft') ?? '')),
      adapter: watch(adapters.map(({ path }) => path)),
      template: watch([args?.templateFile]),
    };
    const relative = this.#allFiles.find(({ path }) => !path.startsWith('/'));
    if (relative && view.folder === undefined) {
      const advice =
        "start it with an absolute path, or give the gate --server-dir (in a pod, set the server's workingDir)";
      this.#obstacle = refused('StoreUnreadable', `llama-server calls a file ${quoted(relative.path)}: ${advice}`);
    } else if (args?.get('controlVector')) {
      this.#obstacle = refused('FilesMismatch', 'llama-server has a control vector, which no lock can hold');
    } else if (adapters.some(({ scale }) => scale === 0)) {
      this.#obstacle = refused(
        'FilesMismatch',
        'llama-server has an adapter with the scale 0, and so does not apply it',
      );
    }
  }

  /** The question about adapters wakes a sleeping server, so it is asked once. */
  static async of(
    client: HttpClient,
    address: Address,
    props: Props,
    start: Start,
    facts: FactCache,
  ): Promise<Instance> {
    const adapters = await askFor(
      client,
      { method: 'GET', path: address.path('/lora-adapters') },
      adapterList,
      UNTIMED,
    );
    const instance = new Instance(address, props, adapters, start, facts);
    // A request that had to wait for this would give up its turn, and llama-swap would load another model meanwhile.
    const hashed = instance.#allFiles.filter(({ stamp }) => facts.hashes.known(stamp));
    await instance.#read(hashed);
    return instance;
  }

  get window(): number {
    return this.props.default_generation_settings.n_ctx;
  }

  /** A file has changed, so the next process will not be like this one. */
  get isOutdated(): boolean {
    return this.#allFiles.some((file) => file.hasChanged());
  }

  /** Whether requests of these sizes can run together. Slots that may share a cache each claim all of it. */
  fits(sizes: readonly (number | undefined)[]): boolean {
    const { window } = this;
    return this.args?.sharesCache === false || sum(sizes.map((size = window) => Math.min(size, window))) <= window;
  }

  /** By the first of these locks that it matches. Null asks for no check. */
  judge(locks: readonly Lock[] | null): Standing {
    if (!locks) return { model: this.#describe(undefined, undefined, this.#senses) };
    const standings = locks.map((lock) => this.#judge(lock));
    const [first = refused('NoManifest', 'the pin has no lock')] = standings;
    return standings.find(({ model }) => model) ?? standings.find(({ pending }) => pending) ?? first;
  }

  /** The file that has this hash, if it is unchanged. */
  blob(digest: string): Stamp | undefined {
    return this.#allFiles.find((file) => file.hash === digest && !file.hasChanged())?.stamp;
  }

  get #allFiles(): WatchedFile[] {
    return Object.values(this.#files).flat();
  }

  get #senses(): string[] {
    return (['vision', 'audio'] as const).filter((sense) => this.props.modalities[sense]);
  }

  #judge(lock: Lock): Standing {
    if (this.#obstacle) return this.#obstacle;
    // A projector that the lock lacks is never used, and a draft changes no answer unless it can be seen to be wrong.
    const isChecked = (role: Role) =>
      role === 'projector'
        ? filesOf(lock, role).length > 0 && this.#files[role].length > 0
        : role !== 'draft' || this.#files[role].length > 0;
    const roles = ROLES.filter(isChecked);
    const files = roles.flatMap((role) => this.#files[role]);
    const changed = files.find((file) => file.hasChanged());
    if (changed) {
      return refused(
        'RestartNeeded',
        `${quoted(changed.path)} has changed since llama-server may have loaded it: ${RESTART}`,
      );
    }
    const known = this.#models.get(lock);
    if (known) return { model: known };

    const unreadable = files.map((file) => file.unreadable).find(Boolean);
    if (unreadable) return refused('StoreUnreadable', unreadable);
    const header = this.#header;
    if (!header || files.some(({ hash }) => !hash)) return { pending: this.#read(files) };
    const mismatch = roles.map((role) => this.#mismatch(role, filesOf(lock, role))).find(Boolean);
    if (mismatch) return refused('FilesMismatch', mismatch);
    const [template] = this.#wasStartedUnseen ? this.#files.template : [];
    if (template && !usesTemplate(this.props, template)) {
      return refused('RestartNeeded', `llama-server's template is not that of ${quoted(template.path)}: ${RESTART}`);
    }
    if (header instanceof Error)
      return refused('StoreUnreadable', `its weights cannot be read as GGUF: ${clip(header.message)}`);
    const model = this.#describe(lock, header, roles.includes('projector') ? this.#senses : []);
    this.#models.set(lock, model);
    return { model };
  }

  #mismatch(role: Role, locked: LockedFile[]): string | undefined {
    const loaded = this.#files[role];
    if (loaded.length === locked.length) {
      const at = loaded.findIndex(({ hash }, index) => hash !== locked[index]?.digest);
      const [file, wanted] = [loaded[at], locked[at]];
      return (
        file &&
        wanted &&
        `its ${role} ${quoted(file.path)} hashes to ${short(file.hash ?? '')}, pinned ${short(wanted.digest)}`
      );
    }
    if (role === 'template' && !this.args)
      return "the lock has a template, and the gate is not told the server's arguments";
    const advice = loaded.length > locked.length && role !== 'weights' ? `: lock it with --${role}` : '';
    return `llama-server has ${loaded.length} ${role} files and the lock ${locked.length}${advice}`;
  }

  #read(files: WatchedFile[]): Promise<void> {
    const read = async (): Promise<void> => {
      await Promise.all(files.map((file) => file.read(this.#facts.hashes)));
      const { weights } = this.#files;
      if (!weights.every(({ hash }) => hash)) return;
      this.#header ??= await this.#facts
        .header(weights.map(({ stamp }) => stamp))
        .catch((error: unknown) => new Error(messageOf(error)));
    };
    this.#reading ??= read().finally(() => {
      this.#reading = undefined;
    });
    return this.#reading;
  }

  #describe(lock: Lock | undefined, header: ModelHeader | undefined, senses: string[]): ServedModel {
    const { chat_template: template, chat_template_caps: caps } = this.props;
    const capabilities = capabilitiesOf(header ?? { purpose: 'completion' }, senses, template, caps?.supports_tools);
    return { lock, header, capabilities, window: this.window, template };
  }
}

export function identityOf({ media_marker, model_path, build_info, modalities, chat_template }: Props): string {
  return hash('sha256', JSON.stringify([media_marker, model_path, build_info, modalities, chat_template]));
}

/** The server reads this file before it listens, where no time can tie it. It patches a few templates, as gpt-oss's. */
function usesTemplate({ chat_template: used }: Props, { stamp }: WatchedFile): boolean {
  const bare = (text: string) => text.replace(/\s/g, '');
  return used.includes('{%- if false %}') || bare(used) === bare(readFileSync(stamp.path, 'utf8'));
}

/** A file that the server fetches itself appears moments before it listens, too late to be seen there first. */
function watched(
  path: string,
  { since, fetchedBy, args, view }: Start,
  facts: FactCache,
  identity: string,
): WatchedFile {
  if (since === undefined) return new WatchedFile(path, view);
  const key = `${identity} ${path}`;
  const isFetched = fetchedBy !== undefined && (SNAPSHOT.test(path) || args?.get('url') || args?.get('docker'));
  const isOwn = isFetched && !new WatchedFile(path, view, since).isNewerThanLink;
  return new WatchedFile(path, view, facts.started(key, isOwn ? fetchedBy : since));
}

/** `-hf` fetches a projector unasked, and does not say which. It is known only if the snapshot has no other. */
function fetchedProjector({ model_path }: Props, { args, view }: Start): string | undefined {
  const snapshot = SNAPSHOT.exec(model_path)?.[1];
  if (!snapshot || !args?.get('hub') || args.get('projectorUrl')) return undefined;
  const [only, another] = globSync('**/*mmproj*.gguf', { cwd: join(view.root, snapshot) });
  return only && !another ? posix.join(snapshot, only) : undefined;
}
