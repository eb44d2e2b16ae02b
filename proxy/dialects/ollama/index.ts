import { ProxyError } from '../../errors.ts';
import type { Handler, HttpApi } from '../../listeners/http/api.ts';
import { inference } from '../dialect.ts';
import { decodeChat, decodeEmbed, decodeEmbeddings, decodeGenerate } from './decode.ts';
import { embeddingEncoder, errorBody, generationEncoder } from './encode.ts';
import { pull, show } from './models.ts';

function refuse(reason: string): Handler {
  return () => {
    throw new ProxyError('forbidden', reason);
  };
}

const management = refuse('models are not managed through modelpin: change them on the backend, and then the pin');
const hosted = refuse('this route calls ollama.com, and nothing may leave the cluster');

export const ollama = (): HttpApi => ({
  routes: {
    'POST /api/generate': inference(decodeGenerate, generationEncoder),
    'POST /api/chat': inference(decodeChat, generationEncoder),
    'POST /api/embed': inference(decodeEmbed, embeddingEncoder),
    'POST /api/embeddings': inference(decodeEmbeddings, embeddingEncoder),
    'POST /api/show': show(),
    'POST /api/pull': pull,
    'POST /api/create': management,
    'POST /api/copy': management,
    'POST /api/push': management,
    'DELETE /api/delete': management,
    'GET /api/blobs/*': management,
    'POST /api/blobs/*': management,
    'POST /api/experimental/web_search': hosted,
    'POST /api/experimental/web_fetch': hosted,
  },
  error: errorBody,
});
