import { type Access, accessTo } from '../../core/upstream/access.ts';
import type { Connection } from '../../core/upstream/connection.ts';
import { readCredentials } from '../../core/upstream/credentials-dir.ts';
import { readCard, readTags } from '../../core/upstream/ollama-api.ts';
import { judgePin, runtimeDrift } from '../../core/upstream/pin.ts';
import { PINNED_MODEL } from '../../crds/src/kinds.ts';
import { blame } from '../manifests/cross-check.ts';
import { count, type Diagnostic } from '../manifests/problem.ts';
import type { KubeManifest } from '../manifests/read.ts';
import { askServer } from '../pin/server.ts';
import { printable } from '../printable.ts';
import { type ComparedServer, type Entry, entriesFor, listEntries } from './entries.ts';

export interface Comparison {
  problems: Diagnostic[];
  /** What was compared, and what was not. */
  summary: string;
}

/** Only these servers are dialled, never an address in the files: those may come from anyone's pull request. */
export async function compareWith(
  servers: readonly ComparedServer[],
  manifests: readonly KubeManifest[],
  credentialsDir: string | undefined,
  key: Access,
): Promise<Comparison> {
  const entries = listEntries(manifests);
  const problems = manifests
    .filter(({ kind, spec }) => kind === PINNED_MODEL.kind && !spec)
    .map((model) => blame(model, ['spec'], 'cannot be compared with a server until each variable has a value'));
  const compared = new Set<Entry>();
  for (const server of servers) {
    const chosen = entriesFor(server, entries);
    if (chosen.length === 0 && problems.length === 0) throw new Error(printable(nothingFor(server, entries)));
    const address = { url: server.url, ...key, ...(await accessFor(server, chosen, credentialsDir)) };
    problems.push(
      ...(await askServer(address, (connection, runtime) => compare(connection, runtime, server.url, chosen))),
    );
    for (const entry of chosen) compared.add(entry);
  }
  const rest = backendsOf(entries.filter((entry) => !compared.has(entry)));
  const models = count(new Set([...compared].map(({ model }) => model)).size, PINNED_MODEL.kind);
  const summary = `no drift: ${models} on ${backendsOf([...compared])}${rest && `; not compared: ${rest}`}`;
  return { problems, summary: printable(summary) };
}

/** Only a backend that the command names lends its `auth` and `tls`, so the files cannot choose a credential. */
async function accessFor(
  { url, backend }: ComparedServer,
  entries: readonly Entry[],
  folder?: string,
): Promise<Access | undefined> {
  const [first] = entries;
  if (!backend || !first) return undefined;
  const { auth, tls } = first.access;
  if (auth && entries.some(({ id }) => id !== first.id)) {
    throw new Error(printable(`${backend} may be any of ${backendsOf(entries)}: give its namespace too`));
  }
  if (auth && !folder) throw new Error(printable(`${first.id} has auth: give --credentials-dir`));
  const credentials = folder ? await readCredentials(folder) : undefined;
  return accessTo(first.id, { auth, tls: url.startsWith('https:') ? tls : undefined }, credentials);
}

async function compare(
  connection: Connection,
  runtime: string,
  url: string,
  entries: readonly Entry[],
): Promise<Diagnostic[]> {
  const tags = await readTags(connection);
  const problems: Diagnostic[] = [];
  for (const { model, backend, id, server, pin, tokens, paths } of entries) {
    const where = `on ${id} (${url})`;
    // Apart, so that one run shows both a wrong version and a wrong digest.
    const version = runtimeDrift(runtime, pin.runtimeVersion);
    if (version) problems.push(blame(backend ?? model, ['spec', 'runtimeVersion'], `${where}, ${version.message}`));
    const { listing, drift } = judgePin({ ...pin, runtimeVersion: undefined }, runtime, tags);
    if (drift) {
      const mismatch = drift.reason === 'DigestMismatch';
      const found = mismatch ? `; the server has sha256:${listing?.digest}` : '';
      problems.push(blame(model, mismatch ? paths.digest : paths.model, `${where}, ${drift.message}${found}`));
      continue;
    }
    const { trainedTokens = tokens } = await readCard(connection, listing.name);
    if (tokens > trainedTokens) {
      const message = `${where}, ${pin.model} was trained on ${trainedTokens} tokens, and ${server} goes no higher`;
      problems.push({ ...blame(model, ['spec', 'context', 'tokens'], message), warning: true });
    }
  }
  return problems;
}

function nothingFor({ url, backend }: ComparedServer, entries: readonly Entry[]): string {
  return entries.length === 0
    ? `nothing to compare with ${url}: no PinnedModel in these files uses an Ollama backend, or a llama-server with a gate`
    : `no PinnedModel uses an Ollama backend or a gate named ${backend}: they use ${backendsOf(entries)}`;
}

function backendsOf(entries: readonly Entry[]): string {
  return [...new Set(entries.map(({ id }) => id))].join(', ');
}
