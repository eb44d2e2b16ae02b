import { isIPv6 } from 'node:net';
import { InvalidArgumentError } from 'commander';
import { requiredVersion } from '../../core/registry/requires.ts';
import { NO_TABLE_HEADER } from '../../core/table/gate.ts';
import { canonicalName } from '../../core/table/model-name.ts';
import type { Access } from '../../core/upstream/access.ts';
import { Connection } from '../../core/upstream/connection.ts';
import { createDialer } from '../../core/upstream/dialer.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readCard, readTags, readVersion, type Tags } from '../../core/upstream/ollama-api.ts';
import { isManifestList, judgePin, rowsOf, runnerOf } from '../../core/upstream/pin.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { isObject } from '../../core/util/json.ts';
import { OLLAMA_PORT } from '../../core/util/ports.ts';
import { clip } from '../../core/util/text.ts';
import { backendUrl } from '../../crds/src/inference-backend.ts';
import { checkedBy } from '../arguments.ts';
import { printable } from '../printable.ts';
import { closest } from '../suggest.ts';
import { readLoadedWindow } from './window.ts';

const MAX_LISTED = 20;

/** The Ollama that a command was given, with its credential and CAs. */
export type ServerUrl = { url: string } & Access;

/** What a server says of one model. */
export interface ServedModel {
  /** As the server spells it: some versions answer a chat only to that spelling. */
  model: string;
  digest: string;
  /** Only for a manifest list: the row of `digest`, and then the others. */
  manifests?: { runner: string; digest: string }[] | undefined;
  runtime: string;
  /** A gate before llama-server gives its build as `BUILD.0.0`. */
  onLlamaServer?: boolean;
  /** The oldest Ollama that can run it, by its config. */
  requires?: string | undefined;
  capabilities?: readonly string[] | undefined;
  trainedTokens: number | undefined;
  /** The window that it is loaded with now. */
  loadedTokens?: number | undefined;
  /** The window of its pin, if a gate has one. */
  pinnedTokens?: number | undefined;
  /** The Modelfile's `num_ctx`. */
  modelfileTokens?: number | undefined;
  /** The Modelfile's `num_predict`. */
  modelfileOutputTokens?: number | undefined;
}

/** Reads an address as Ollama's CLI reads OLLAMA_HOST: with no scheme it is HTTP, and the port is 11434 unless given. */
export function serverUrl(address: string): string {
  return withPort(address, OLLAMA_PORT);
}

export function withPort(address: string, usual: number): string {
  const text = address.trim();
  let full = text;
  if (!text.includes('://')) {
    const [, authority = '', path = ''] = /^([^/]*)(.*)$/s.exec(text) ?? [];
    const host = isIPv6(authority) ? `[${authority}]` : authority.replace(/^(?=:)/, '127.0.0.1');
    full = `http://${/:\d+$/.test(host) ? host : `${host}:${usual}`}${path}`;
  }
  return (URL.parse(full)?.href ?? full).replace(/\/+$/, '');
}

export function parseUrl(text: string): string {
  const url = checkedBy(backendUrl)(serverUrl(text));
  if (!URL.canParse(url)) throw new InvalidArgumentError('Its host or port is not valid.');
  return url;
}

/** Asks everything on one connection, so that the answers are those of one server. */
export async function askServer<T>(
  server: ServerUrl,
  ask: (connection: Connection, runtime: string) => Promise<T>,
): Promise<T> {
  const connection = new Connection(createDialer(), server);
  try {
    // First, since only a known gate is shown the key and asked for the server's names.
    const runtime = await readVersion(connection);
    if (connection.isGate) await checkAdmitted(connection, server);
    return await ask(connection, runtime);
  } catch (error) {
    throw error instanceof UpstreamError ? new Error(explain(server.url, error), { cause: error }) : error;
  } finally {
    connection.close();
  }
}

/** A gate gives a stranger an empty list, as it does everyone until it has a table. Neither means that a model is missing. */
async function checkAdmitted(connection: Connection, { gateToken }: ServerUrl): Promise<void> {
  const { status, headers } = await readReply(connection, { method: 'GET', path: '/api/version' });
  if (headers[NO_TABLE_HEADER]) throw new UpstreamError('overloaded', 'its gate has no table yet');
  if (status !== 401 && !headers['www-authenticate']) return;
  const problem = gateToken ? 'refuses the key in --token-file' : 'wants a key: give --token-file';
  throw new UpstreamError('credential-refused', `its gate ${problem}`);
}

export function observe(server: ServerUrl, model: string): Promise<ServedModel> {
  const { url } = server;
  return askServer(server, async (connection, runtime) => {
    const tags = await readTags(connection);
    const { listing, drift } = judgePin({ model, digests: null }, runtime, tags);
    if (!listing) throw new Error(notThere(url, model, tags));
    if (drift) throw new Error(`${drift.message}, not on ${url}: only a local model can be pinned`);

    const rows = rowsOf(listing);
    const own = rows.filter(({ name }) => name === listing.name);
    if (rows.some((row) => !own.some(({ digest }) => digest === row.digest))) {
      const names = printable([...new Set(rows.map(({ name }) => name))].join(' and '));
      throw new Error(`${url} has ${names}, and may answer with either: remove one with 'ollama rm'`);
    }

    const { trainedTokens, capabilities, reply } = await readCard(connection, listing.name);
    // Go prints a large number as 1.048576e+06.
    const parameter = (name: string) =>
      Math.floor(Number(new RegExp(`^${name}\\s+(\\S+)`, 'm').exec(String(reply.parameters))?.[1])) || undefined;
    // The card is that of the manifest which this server prefers.
    const { runner, format } = isObject(reply.details) ? reply.details : {};
    const chosen =
      own.find(({ details }) => (runner ? details?.runner === runner : details?.format === format)) ?? listing;
    const manifests = isManifestList(listing)
      ? [chosen, ...own.filter(({ digest }) => digest !== chosen.digest)].map((row) => ({
          runner: runnerOf(row),
          digest: row.digest,
        }))
      : undefined;
    const trainedAtGate = connection.isGate ? listing.trained_tokens : undefined;
    return {
      model: listing.name,
      digest: chosen.digest,
      manifests,
      runtime,
      ...(connection.isGate && /^[1-9]\d*\.0\.0$/.test(runtime) && { onLlamaServer: true }),
      requires: requiredVersion(reply.requires),
      capabilities,
      // A gate's card has the pinned window in place of the trained length, and as its `num_ctx`.
      trainedTokens: trainedAtGate ?? trainedTokens,
      ...(trainedAtGate
        ? { pinnedTokens: trainedTokens }
        : { loadedTokens: await readLoadedWindow(connection, listing) }),
      modelfileTokens: parameter('num_ctx'),
      modelfileOutputTokens: parameter('num_predict'),
    };
  });
}

function explain(url: string, { kind, message }: UpstreamError): string {
  if (kind === 'unreachable') {
    return `cannot reach ${url}: ${message}; start Ollama there, or use 'kubectl port-forward' for one in a cluster`;
  }
  if (kind === 'credential-missing' || kind === 'credential-refused') return `${url}: ${message}`;
  if (kind === 'certificate-untrusted') return `${url}: ${message}, which --ca-file and --tls-server-name set`;
  if (message.includes(' answered 401')) return `${url} wants a credential: give --auth and --credentials-dir`;
  if (kind === 'overloaded') return `${url} is busy or starting: ${message}; try again`;
  const advice = /\/(v1|api)$/.test(url) ? `leave ${url.slice(url.lastIndexOf('/'))} off the URL` : 'check the URL';
  return `${url} does not answer as Ollama does: ${message}; ${advice}`;
}

function notThere(url: string, model: string, tags: Tags): string {
  const names = [...tags.values()].flatMap((listings) => listings.map(({ name }) => printable(clip(name)))).sort();
  if (names.length === 0) return `${url} has no models: run 'ollama pull ${model}' there first`;

  const untagged = (name: string) => canonicalName(name).replace(/:[^:]*$/, '');
  const meant = names.find((name) => untagged(name) === untagged(model)) ?? closest(canonicalName(model), names);
  const advice = meant ? `did you mean ${meant}?` : `run 'ollama pull ${model}' there first.`;
  const rest = names.length > MAX_LISTED ? [`and ${names.length - MAX_LISTED} more`] : [];
  return [`${url} has no model ${model}; ${advice} It has:`, ...names.slice(0, MAX_LISTED), ...rest].join('\n  ');
}
