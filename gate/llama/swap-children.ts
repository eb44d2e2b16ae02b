// llama-swap's children, for the watch on frozen ones.
import * as z from 'zod';
import { Connection } from '../../core/upstream/connection.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { readReply } from '../../core/upstream/short-reply.ts';
import { isLocal } from '../local-process.ts';
import { askFor } from './api.ts';
import { type Child, repliesWithin } from './frozen.ts';
import type { LauncherOptions } from './launcher.ts';

const UNLOAD = { timeoutMs: 60_000 };

const running = z.object({
  running: z
    .array(z.object({ model: z.string(), state: z.string().optional(), proxy: z.string().optional() }))
    .nullable(),
});

/**
 * Each is asked on its own port, since a question through llama-swap could wait behind a swap, or start the model
 * again. So only a child on this machine's loopback is watched.
 */
export async function swapChildren(
  { client, dial }: LauncherOptions,
  isMeant: (name: string) => boolean,
): Promise<Child[]> {
  const list = async () =>
    (await client.use((connection) => askFor(connection, { method: 'GET', path: '/running' }, running))).running ?? [];

  async function unload(name: string): Promise<void> {
    const request = { method: 'POST', path: `/api/models/unload/${encodeURIComponent(name)}` } as const;
    // It replies once the process has gone.
    const reply = await client.use((connection) => readReply(connection, request, UNLOAD)).catch(() => undefined);
    if (reply?.status !== 200 && (await list()).some(({ model }) => model === name))
      throw new UpstreamError('error', 'llama-swap did not unload a model');
  }

  return (await list()).flatMap(({ model: name, state, proxy: url = '' }) => {
    const isNear = /^http:/.test(url) && URL.canParse(url) && isLocal(url) && isLocal(client.url);
    if (state !== 'ready' || !isMeant(name) || !isNear) return [];
    const answersWithin = async (ms: number) => repliesWithin(new Connection(dial, { url }), '/health', ms);
    return { name, answersWithin, unload: () => unload(name) };
  });
}
