// What spans say, by OpenTelemetry's HTTP and GenAI conventions. None of it is text from a client or a backend's
// answer, which leaves out the stop sequences too.
import type { Attributes } from '@opentelemetry/api';
import type { Backend } from '../../../core/table/table.ts';
import type { ServerAddress } from '../../../core/upstream/dialer.ts';
import type { Ending, Inference } from '../../inference.ts';
import type { PinCheck } from '../../protocols/protocol.ts';
import type { ModelEndpoint } from '../../routing/model-endpoint.ts';
import type { RequestRecord } from '../record.ts';

export const OPERATIONS = { chat: 'chat', completion: 'text_completion', embedding: 'embeddings' } as const;
const PROVIDERS = { Ollama: 'ollama', OpenAI: 'openai', JsonLines: 'json_lines', LlamaServer: 'llama.cpp' } as const;

export function routeAttributes(route: string): Attributes {
  const [method, path] = route.split(' ');
  return path?.startsWith('/') ? { 'http.request.method': method, 'http.route': path } : {};
}

export function requestAttributes(record: RequestRecord, status: number | undefined, outcome: string): Attributes {
  return {
    'http.response.status_code': status,
    'modelpin.request.id': record.id,
    'modelpin.outcome': outcome,
    'modelpin.pinned_model': record.pin,
    'modelpin.backend': record.head?.backend.name,
    'modelpin.first_token_ms': record.firstTokenMs,
  };
}

export function attemptAttributes({ target, server }: ModelEndpoint, backend: Backend, request: Inference): Attributes {
  return {
    'gen_ai.operation.name': OPERATIONS[request.kind],
    'gen_ai.provider.name': PROVIDERS[backend.protocol],
    'gen_ai.request.model': target.spec.model,
    'modelpin.backend': backend.name,
    ...addressAttributes(server.address),
    ...settingAttributes(request),
  };
}

export function answerAttributes(model: string, request: Inference, ending: Ending, check: PinCheck): Attributes {
  return {
    'gen_ai.response.model': model,
    'gen_ai.response.finish_reasons': request.kind === 'embedding' ? undefined : [ending.finish],
    'gen_ai.usage.input_tokens': ending.promptTokens,
    'gen_ai.usage.output_tokens': ending.outputTokens,
    'modelpin.digest': check.digest ?? undefined,
  };
}

function addressAttributes(address: ServerAddress): Attributes {
  if ('path' in address) return { 'server.address': address.path };
  const { hostname, port, protocol } = new URL(address.url);
  return {
    'server.address': hostname.replace(/^\[|\]$/g, ''),
    'server.port': Number(port) || (protocol === 'https:' ? 443 : 80),
  };
}

/** As the client asked, before the pin's defaults and limits. */
function settingAttributes(request: Inference): Attributes {
  if (request.kind === 'embedding') return { 'gen_ai.embeddings.dimension.count': request.dimensions };
  const { sampling, outputTokens, format } = request;
  return {
    'gen_ai.output.type': format && 'json',
    'gen_ai.request.max_tokens': outputTokens === 'most' ? undefined : outputTokens,
    'gen_ai.request.temperature': sampling.temperature,
    'gen_ai.request.top_p': sampling.top_p,
    'gen_ai.request.top_k': sampling.top_k,
    'gen_ai.request.seed': sampling.seed,
    'gen_ai.request.frequency_penalty': sampling.frequency_penalty,
    'gen_ai.request.presence_penalty': sampling.presence_penalty,
  };
}
