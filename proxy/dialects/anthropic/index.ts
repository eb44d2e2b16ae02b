import type { HttpApi } from '../../listeners/http/api.ts';
import { inference } from '../dialect.ts';
import { countEncoder, decodeCount } from './count.ts';
import { decodeMessages } from './decode.ts';
import { messageEncoder } from './encode.ts';
import { errorBody } from './errors.ts';

export const anthropic: HttpApi = {
  prefix: '/v1/messages',
  routes: {
    'POST /v1/messages': inference(decodeMessages, messageEncoder),
    'POST /v1/messages/count_tokens': inference(decodeCount, countEncoder),
  },
  error: errorBody,
};
