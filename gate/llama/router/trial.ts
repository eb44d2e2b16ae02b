import { z } from 'zod';
import { recover } from '../../../core/upstream/error.ts';
import type { ModelClient } from '../model-client.ts';

const anything = z.unknown();

/** One token, vector or score from a model that has just been loaded. */
export async function tryModel(server: ModelClient): Promise<void> {
  const purpose = server.model.header?.purpose;
  if (purpose === 'rerank') await server.post('/v1/rerank', { query: 'Hi', documents: ['Hi'] }, anything);
  else if (purpose === 'embedding') await server.post('/v1/embeddings', { input: 'Hi' }, anything);
  else
    await server
      .post('/v1/chat/completions', { messages: [{ role: 'user', content: 'Hi' }], max_tokens: 1 }, anything)
      .catch(tooSmall);
}

/** A tiny window has no room for the template, and that refusal too comes from a model that works. */
const tooSmall = recover(['overflow'], () => {});
