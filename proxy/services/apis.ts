import { anthropic } from '../dialects/anthropic/index.ts';
import { ollama } from '../dialects/ollama/index.ts';
import { openai } from '../dialects/openai/index.ts';
import { rerank } from '../dialects/rerank.ts';
import type { Handler, HttpApi, HttpApis } from '../listeners/http/api.ts';
import type { ProxyState } from '../pipeline/context.ts';
import { batch } from './batch/index.ts';
import { health } from './health.ts';
import { strict } from './strict/index.ts';

/** Every dialect and service. A role adds its own routes, such as the lists of models, to the API that they belong to. */
export function httpApis(state: ProxyState, own: Record<'ollama' | 'openai', HttpApi['routes']>): HttpApis {
  const extended = (api: HttpApi, routes: HttpApi['routes']) => ({ ...api, routes: { ...api.routes, ...routes } });
  const isShared = ([route]: [string, Handler]) => !(route in own.ollama);
  const checks = { ...health, routes: Object.fromEntries(Object.entries(health.routes).filter(isShared)) };
  // The first prefix that matches wins, and Anthropic's lies within OpenAI's.
  return [
    extended(ollama(), own.ollama),
    anthropic,
    extended(openai, own.openai),
    rerank,
    checks,
    strict(),
    batch(state),
  ];
}
