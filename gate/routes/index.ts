import { GATE_HEADER, GATE_PROTOCOL, GATE_RELEASE_HEADER } from '../../core/table/gate.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import { ERROR_DETAILS_HEADER, TERMS_HEADER } from '../../core/upstream/gate-terms.ts';
import type { JsonObject } from '../../core/util/json.ts';
import manifest from '../../package.json' with { type: 'json' };
import { type Decoded, inference } from '../../proxy/dialects/dialect.ts';
import { decodeChat, decodeEmbed, decodeGenerate } from '../../proxy/dialects/ollama/decode.ts';
import { embeddingEncoder, generationEncoder } from '../../proxy/dialects/ollama/encode.ts';
import { ProxyError } from '../../proxy/errors.ts';
import type { Chat, Completion, Embedding } from '../../proxy/inference.ts';
import type { Handler, HttpApis, Middleware } from '../../proxy/listeners/http/api.ts';
import { wrapRoutes } from '../../proxy/listeners/http/api.ts';
import type { ProxyState, RequestContext } from '../../proxy/pipeline/context.ts';
import { httpApis } from '../../proxy/services/apis.ts';
import { callerOf } from '../callers/caller.ts';
import type { GatedServer } from '../server.ts';
import { deliveryRoutes } from './delivery.ts';
import { listRoutes } from './lists.ts';

/** The shared routes and the gate's own. No other path reaches the server. */
export function gateApis(state: ProxyState, server: GatedServer): HttpApis {
  const lists = listRoutes(server);
  const prompts = {
    'POST /api/generate': withTerms(decodeGenerate),
    'POST /api/chat': withTerms(decodeChat),
    'POST /api/embed': inference(decodeWithQuery, embeddingEncoder),
  };
  const ollama = { ...lists.ollama, ...prompts, ...deliveryRoutes(server), ...server.routes };
  const apis = httpApis(state, { ollama, openai: lists.openai });
  return server.middleware ? wrapRoutes(apis, server.middleware) : apis;
}

/** Lets a sidecar know a gate by any response, and tells it what it needs to route around an error. */
export const markAsGate =
  ({ name }: GatedServer): Middleware =>
  (next) =>
  async (exchange, params, query) => {
    const { request, reply } = exchange;
    reply.headers[GATE_HEADER] = GATE_PROTOCOL;
    reply.headers[GATE_RELEASE_HEADER] = manifest.version;
    try {
      await next(exchange, params, query);
    } catch (error) {
      // Only the gate's own questions to its server fail in this way. The pipeline throws ProxyErrors.
      if (error instanceof UpstreamError) {
        throw new ProxyError('backend_error', `${name} failed: ${error.message}`, [
          { backend: name.toLowerCase(), reason: error.message },
        ]);
      }
      const details = error instanceof ProxyError && request.headers[TERMS_HEADER] && error.details;
      if (details) reply.headers[ERROR_DETAILS_HEADER] = JSON.stringify(details);
      throw error;
    }
  };

/** Puts back what Ollama's API cannot say of a prompt that a sidecar has sent. */
function withTerms(decode: (json: JsonObject) => Decoded<Completion | Chat>): Handler {
  return inference((json, context) => {
    const decoded = decode(json);
    const { request } = decoded;
    const { terms } = callerOf(context).asked;
    if (terms) request.thinkIfAble = terms.thinkIfAble;
    if (terms?.countOnly && request.kind === 'chat') request.countOnly = true;
    if (terms?.outputAtMost && typeof request.outputTokens === 'number') {
      request.outputCeiling = request.outputTokens;
      request.outputTokens = undefined;
    }
    return decoded;
  }, generationEncoder);
}

/** A sidecar sends a request to rerank as one to embed, with its query beside the inputs. */
function decodeWithQuery(json: JsonObject, context: RequestContext): Decoded<Embedding> {
  const decoded = decodeEmbed(json);
  if (callerOf(context).asked.terms && typeof json.query === 'string') decoded.request.query = json.query;
  return decoded;
}
