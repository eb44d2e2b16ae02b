import { isLock } from '../../../core/llama/lock.ts';
import { digestOf } from '../../../core/registry/manifest.ts';
import { short } from '../../../core/upstream/pin.ts';
import { messageOf } from '../../../core/util/errors.ts';
import { decodeText } from '../../../core/util/text.ts';
import { deliverySpec } from '../../../crds/src/delivery.ts';
import { findSources, type InputFile, STDIN } from '../../manifests/files.ts';
import { count, type Diagnostic, formatProblems } from '../../manifests/problem.ts';
import { readDocuments } from '../../manifests/read.ts';
import { type PinnedRuntime, pinnedRuntimes, rulesOut } from '../requires.ts';
import { FileFollower, type PresentFiles } from './files.ts';
import { findPins, type WrittenPin } from './pins.ts';
import {
  type Change,
  digestsOf,
  type Followed,
  lockAt,
  type Move,
  type PinFields,
  parsePinnedLock,
  plan,
} from './plan.ts';
import { type PinChanges, rewrite } from './rewrite.ts';
import { save } from './save.ts';
import { type PresentTag, type TagReader, type TagSources, tagReader } from './tags.ts';

/** The same exit codes as diff's, so that a job can tell a moved tag from a registry that is down. */
export const EXIT = { moved: 1, error: 2 };

/** A locked pin's servers stay on an earlier version while a roll is stuck, and further updates must not drop it. */
const ACCEPTED = { locked: 3, unlocked: 1 };

export interface UpdateOptions {
  check?: boolean | undefined;
  /** How many digests an `alsoAccept` keeps. */
  accept?: number | undefined;
  backend?: string | undefined;
}

type ReadFile = { source: InputFile } & Awaited<ReturnType<typeof readDocuments>>;
/** `runtimes` are those of the backends among the files. */
type Settings = UpdateOptions & { runtimes: PinnedRuntime[]; follower: FileFollower };
type Present = PresentTag & Partial<PresentFiles>;

interface Outcome extends WrittenPin, PinChanges {
  /** Whether any tag was looked up. */
  asked: boolean;
  news: Diagnostic[];
  problems: Diagnostic[];
}

/** Prints what has moved on standard output, and problems on standard error. Returns the exit code. */
export async function update(paths: string[], options: UpdateOptions, sources: TagSources): Promise<number> {
  if (paths.includes(STDIN) && !options.check) throw new Error('--update edits files: standard input needs --check');
  const readTag = tagReader(sources);
  const follower = new FileFollower(sources.registry.hub);
  const total = { asked: 0, moved: 0, errors: 0, warnings: 0 };
  const files: ReadFile[] = [];
  for (const source of await findSources(paths)) files.push({ source, ...(await readDocuments(source, true)) });
  const runtimes = files.flatMap(({ documents }) => documents.flatMap(({ value }) => pinnedRuntimes(value)));
  for (const file of files) {
    const { outcomes, problems } = await updateFile(file, { ...options, runtimes, follower }, readTag);
    for (const line of formatProblems(outcomes.flatMap(({ news }) => news))) console.log(line);
    for (const line of formatProblems(problems)) console.error(line);
    total.asked += outcomes.filter(({ asked }) => asked).length;
    total.moved += outcomes.filter(({ news }) => news.length > 0).length;
    for (const { warning } of problems) total[warning ? 'warnings' : 'errors']++;
  }

  const { asked, moved, errors, warnings } = total;
  if (asked + errors + warnings === 0) {
    const wanted = options.backend ? ` on backend ${options.backend}` : '';
    throw new Error(`no PinnedModel with a digest${wanted} in ${paths.join(', ')}`);
  }
  const done = moved > 0 ? `${moved} ${options.check ? 'to update' : 'updated'}` : 'no tag has moved';
  const trouble = [errors && count(errors, 'error'), warnings && count(warnings, 'warning')].filter(Boolean);
  console.log([`${count(asked, 'pin')} checked`, ...(errors > 0 && moved === 0 ? [] : [done]), ...trouble].join(', '));
  if (errors > 0) return EXIT.error;
  return options.check && moved > 0 ? EXIT.moved : 0;
}

async function updateFile(
  { source, documents, problems, bytes }: ReadFile,
  options: Settings,
  readTag: TagReader,
): Promise<{ outcomes: Outcome[]; problems: Diagnostic[] }> {
  const before = (bytes && decodeText(bytes)) ?? '';
  const outcomes: Outcome[] = [];
  let text = before;
  // From the last, so that an edit moves no document that is still to come.
  for (const document of documents.toReversed()) {
    const found = findPins(document);
    const examined: Outcome[] = [];
    for (const pin of found.pins) examined.push(await examine(pin, options, readTag));
    const moving = examined.filter(({ changes }) => changes.length > 0);
    if (moving.length > 0 && !options.check) {
      const { raw, refused } = rewrite(text, document, moving);
      text = raw;
      for (const outcome of refused) {
        fail(outcome, 'its YAML shares a field through an anchor, or has a rare form: write its digests out');
      }
    }
    problems.push(...found.problems);
    outcomes.push(...examined);
  }

  if (bytes && text !== before) {
    await save(source.path, bytes, text).catch((error: unknown) => {
      for (const outcome of outcomes) if (outcome.news.length > 0) fail(outcome, messageOf(error));
    });
  }
  return { outcomes, problems: [...problems, ...outcomes.flatMap((outcome) => outcome.problems)] };
}

/** A pin moves whole or not at all. */
async function examine(written: WrittenPin, options: Settings, readTag: TagReader): Promise<Outcome> {
  const { name, pin, locationOf } = written;
  const say = (words: string, warning = false): Diagnostic => ({
    ...locationOf(['spec', 'model']),
    message: `${name}: ${words}`,
    warning,
  });
  const { followed, held } = digestsOf(pin, options.backend);
  const problems = held.map(({ model, digest, backends: [index = 0] }) => {
    const backend = pin.backends[index]?.name;
    const advice = `--backend ${backend} moves it`;
    return say(`${model} stays at ${short(digest)} on ${backend}, as others differ: ${advice}`, true);
  });
  const outcome: Outcome = { ...written, changes: [], asked: false, news: [], problems };

  const moves: (Move & Present)[] = [];
  for (const each of followed) {
    try {
      const lock = lockOf(pin, each);
      const present: Present | undefined = await (lock ? options.follower.follow(pin, each, lock) : readTag(pin, each));
      const why = lock
        ? 'none of its files is from Hugging Face: lock them again with --weights'
        : 'the pin lists no repository: give --url';
      problems.push(...(present?.warnings ?? []).map((words) => say(words, true)));
      if (!present) problems.push(say(`${each.model} is skipped, as ${why}`, true));
      else if (present.digest !== each.digest) {
        checkRuntimes(written, each, present, options.runtimes);
        moves.push({ ...present, ...each, to: present.digest });
      }
      outcome.asked ||= present !== undefined;
    } catch (error) {
      problems.push(say(`${each.model}: ${messageOf(error).replace(/\n */g, ' ')}`));
      return { ...outcome, asked: false };
    }
  }
  if (moves.length === 0) return outcome;

  const { changes, dropped } = plan(pin, moves, options.accept ?? (pin.delivery ? ACCEPTED.locked : ACCEPTED.unlocked));
  try {
    changes.push(...(await moveRepositories(pin, moves, changes, options.follower)));
  } catch (error) {
    problems.push(say(messageOf(error)));
    return { ...outcome, asked: false };
  }
  const news = [
    ...moves.map(
      ({ model, digest, to, where, requires, changed }) =>
        `${model} has moved from ${short(digest)} to ${short(to)} at ${where}${requires ? `, and needs Ollama ${requires}` : ''}` +
        (changed ? `; changed: ${changed.join('; ')}` : ''),
    ),
    ...dropped.map((digest) => `sha256:${digest} ${options.check ? 'would no longer be' : 'is no longer'} accepted`),
  ];
  return { ...outcome, changes, news: news.map((words) => say(words)) };
}

function lockOf(pin: PinFields, { digest }: Followed) {
  const text = lockAt(pin, digest);
  const manifests = pin.delivery?.manifests ?? [];
  if (text !== undefined) return parsePinnedLock(text);
  // A lock that has been spoilt must not be taken for a model of Ollama's, and follow a tag.
  if (!manifests.some(isLock) || manifests.some((each) => digestOf(each) === digest)) return undefined;
  throw new Error(`no manifest hashes to ${short(digest)}: see 'modelpin validate'`);
}

/** Adds the commits that the moves lead to, and drops those that no manifest needs any more. */
async function moveRepositories(
  pin: PinFields,
  moves: readonly Present[],
  changes: readonly Change[],
  follower: FileFollower,
): Promise<Change[]> {
  const commits = moves.flatMap((move) => move.commits ?? []);
  if (commits.length === 0) return [];
  const locks = changes.flatMap(({ key, value }) => (key === 'manifests' ? value.filter(isLock) : []));
  const repositories = await follower.repositories(pin.delivery?.repositories ?? [], commits, locks);
  if (deliverySpec.safeParse({ repositories }).success)
    return [{ at: ['delivery'], key: 'repositories', value: repositories }];
  throw new Error(`its files have moved, but it would need ${repositories.length} repositories: give a lower --accept`);
}

function checkRuntimes(
  { pin, namespace }: WrittenPin,
  { backends }: Followed,
  { digest, requires }: PresentTag,
  runtimes: readonly PinnedRuntime[],
): void {
  const names = backends.map((index) => pin.backends[index]?.name);
  const own = runtimes.filter(({ metadata }) => names.includes(metadata.name) && metadata.namespace === namespace);
  const old = own.find(({ spec }) => requires && rulesOut(spec.runtimeVersion, requires));
  if (!old) return;
  throw new Error(
    `its tag has moved to ${short(digest)}, which needs Ollama ${requires}, but backend ${old.metadata.name} has ` +
      `runtimeVersion ${old.spec.runtimeVersion}: upgrade Ollama first`,
  );
}

function fail(outcome: Outcome, cause: string): void {
  const message = `${outcome.name}: its tag has moved, but it cannot be updated: ${cause}`;
  outcome.problems.push({ ...outcome.locationOf(['spec', 'model']), message });
  outcome.news = [];
}
