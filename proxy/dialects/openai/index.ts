import type { HttpApi } from '../../listeners/http/api.ts';
import { inference } from '../dialect.ts';
import { decodeChat } from './chat/decode.ts';
import { chatEncoder } from './chat/encode.ts';
import { completionEncoder, decodeCompletion } from './completions.ts';
import { decodeEmbeddings, embeddingsEncoder } from './embeddings.ts';
import { decodeResponse } from './responses/decode.ts';
import { responseEncoder } from './responses/encode.ts';
import { errorBody } from './wire.ts';

export const openai: HttpApi = {
  prefix: '/v1/',
  routes: {
    'POST /v1/chat/completions': inference(decodeChat, chatEncoder),
    'POST /v1/completions': inference(decodeCompletion, completionEncoder),
    'POST /v1/embeddings': inference(decodeEmbeddings, embeddingsEncoder),
    'POST /v1/responses': inference(decodeResponse, responseEncoder),
  },
  error: errorBody,
};
