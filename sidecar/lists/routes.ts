// A sidecar's lists of models. Their names come from the table alone, so they are the same whichever backend is up.

import { withTag } from '../../core/table/model-name.ts';
import { NEVER, NO_DETAILS, NO_DIGEST, running } from '../../proxy/dialects/ollama/models.ts';
import { modelEntry } from '../../proxy/dialects/openai/models.ts';
import type { Handler } from '../../proxy/listeners/http/api.ts';
import type { ModelInfoCache } from '../../proxy/pipeline/model-info.ts';
import type { Route } from '../../proxy/routing/route-table.ts';
import type { Router } from '../../router/router.ts';
import { loadedModels, lowestRuntime, shownDigest } from './inventory.ts';
import { modelList } from './model-list.ts';

export function listRoutes(router: Router, info: ModelInfoCache) {
  const describeModels = modelList(router, info);

  const tags: Handler = async ({ state: { table }, reply }) => {
    const describe = await describeModels(table);
    const models = table.routes.flatMap((route) => {
      const { listing, capabilities, window } = describe(route);
      return rowsOf(route, {
        size: listing?.size ?? 0,
        digest: shownDigest(route) ?? NO_DIGEST,
        modified_at: listing?.modified_at ?? NEVER,
        details: { ...(listing?.details ?? NO_DETAILS), context_length: window },
        capabilities,
      });
    });
    reply.json({ models });
  };

  const ps: Handler = async ({ state: { table }, reply }) => {
    const models = (await loadedModels(router, table)).flatMap(([route, row]) => {
      const { size = 0, digest, details = NO_DETAILS, expires_at, size_vram, context_length } = row;
      return rowsOf(route, { size, digest, details, expires_at, size_vram, context_length });
    });
    reply.json({ models });
  };

  const version: Handler = async ({ state: { table }, reply }) => {
    reply.json({ version: await lowestRuntime(router, table) });
  };

  const models: Handler = async ({ state: { table }, request, reply }) => {
    const describe = await describeModels(table);
    const data = table.routes.flatMap((route) =>
      route.model.names.map((name) => modelEntry(withTag(name), describe(route), request.headers)),
    );
    reply.json({ object: 'list', data });
  };

  /** The name is the rest of the path, as it may hold slashes. */
  const model: Handler = async ({ state, context, request, reply }, params) => {
    const name = String(params['*']);
    const route = context.resolve(name);
    const describe = await describeModels(state.table, [route]);
    reply.json(modelEntry(name, describe(route), request.headers));
  };

  return {
    ollama: { 'GET /': running, 'GET /api/version': version, 'GET /api/tags': tags, 'GET /api/ps': ps },
    openai: { 'GET /v1/models': models, 'GET /v1/models/*': model },
  };
}

function rowsOf(route: Route, fields: object): object[] {
  return route.model.names.map(withTag).map((name) => ({ name, model: name, ...fields }));
}
