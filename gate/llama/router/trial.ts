import * as z from 'zod';
import type { ConnectionPool } from '../../../core/upstream/connection-pool.ts';
import { recover, UpstreamError } from '../../../core/upstream/error.ts';
import { startTimeout } from '../../../core/util/wait.ts';
import { DeliveryError } from '../../../delivery/error.ts';
import { ownIdentity } from '../../callers/caller.ts';
import type { FairQueue } from '../../queue/fair-queue.ts';
import type { Hold } from '../host.ts';
import { ModelClient } from '../model-client.ts';
import type { ServedModel } from '../served-model.ts';
import type { LlamaTransport } from '../transport.ts';
import { LoadFailed } from './api.ts';
import type { Loader } from './loader.ts';
import type { Preset } from './presets.ts';

export interface TrialParts {
  loader: Loader;
  client: ConnectionPool<LlamaTransport>;
  queue(): FairQueue;
}

/** A tiny window has no room for the template, and that refusal too comes from a model that works. */
const tooSmall = recover(['overflow'], () => {});

/**
 * Has a preset load and give one token, vector or score, in a turn of the queue. The model's other versions are
 * unloaded first: beside them it might not fit, or be left partly on the CPU.
 */
export async function runTrial(
  { loader, client, queue }: TrialParts,
  preset: Preset,
  signal: AbortSignal,
): Promise<ServedModel> {
  const turn = await queue().turn({ caller: ownIdentity('trial'), model: preset.model, signal });
  let hold: Hold | undefined;
  async function attempt(transport: LlamaTransport): Promise<ServedModel> {
    await loader.unload(({ model, name }) => model === preset.model && name !== preset.name);
    hold = await loader.take(transport, preset);
    const timer = startTimeout(
      () => transport.close(new LoadFailed('stalled', 'it gave no answer in time')),
      preset.timeoutMs,
    );
    await ask(new ModelClient(transport, hold)).finally(() => clearTimeout(timer));
    await hold.confirm();
    return hold.model;
  }
  try {
    return await client.use(attempt, signal);
  } catch (error) {
    if (!(error instanceof UpstreamError) || error.kind === 'unreachable') throw error;
    void loader.unload(({ name }) => name === preset.name);
    throw new DeliveryError('TrialFailed', [error.message, error.details.quote].filter(Boolean).join(': '));
  } finally {
    hold?.release?.();
    turn.release();
  }
}

function ask(server: ModelClient): Promise<unknown> {
  const post = (route: string, body: object) => server.post(route, body, z.unknown());
  const purpose = server.model.header?.purpose;
  if (purpose === 'rerank') return post('/v1/rerank', { query: 'Hi', documents: ['Hi'] });
  if (purpose === 'embedding') return post('/v1/embeddings', { input: 'Hi' });
  return post('/v1/chat/completions', { messages: [{ role: 'user', content: 'Hi' }], max_tokens: 1 }).catch(tooSmall);
}
