import type { HttpApi } from '../../listeners/http/api.ts';
import { inference } from '../dialect.ts';
import { decodeMessages } from './decode.ts';
import { messageEncoder } from './encode.ts';
import { errorBody } from './errors.ts';

export const anthropic: HttpApi = {
  prefix: '/v1/messages',
  routes: { 'POST /v1/messages': inference(decodeMessages, messageEncoder) },
  error: errorBody,
};
