// What a gate says of its Ollama's models, in lists and in its report.

import type { DeliveryReport } from '../../core/table/delivery.ts';
import { canonicalName, withTag } from '../../core/table/model-name.ts';
import { UpstreamError } from '../../core/upstream/error.ts';
import type { Listing, Tags } from '../../core/upstream/ollama-api.ts';
import { readCard } from '../../core/upstream/ollama-api.ts';
import type { OllamaClient } from '../../core/upstream/ollama-client.ts';
import { sameListing } from '../../core/upstream/pin.ts';
import { settledWithin } from '../../core/util/wait.ts';
import type { ModelInfoCache } from '../../proxy/pipeline/model-info.ts';
import type { RouteTable } from '../../proxy/routing/route-table.ts';
import { ANY_RUNTIME } from '../routes/lists.ts';
import type { Accepted, Installed } from '../server.ts';
import { allows } from '../server.ts';
import type { OllamaParts } from './parts.ts';

/** The kubelet gives a probe one second. A card that takes longer is there for a later list. */
const CARD_WAIT_MS = 500;
/** The operator waits 3 s for a report, which has to come also while Ollama is slow. */
const LIST_WAIT_MS = 1500;

export async function installedOn(
  { ollama, delivery, faults }: OllamaParts,
  modelInfo: ModelInfoCache,
  table: RouteTable,
  accepted: Accepted,
): Promise<Installed> {
  await faults?.proving();
  const { tags, sources } = asServed(await ollama.tags(), accepted, table, delivery);
  return {
    tags,
    isRefused(name, listings, target) {
      if (!target) return faults?.ofUnpinned(name, listings) !== undefined;
      return faults?.ofModel({ ...target, model: sources.get(name) ?? target.model }, listings) !== undefined;
    },
    describe: (listing) => readFacts(ollama, modelInfo, listing),
  };
}

/** Delivery looks only every few seconds, so the gate's own refusals have the last word. */
export async function reportOf(
  { delivery, ollama, faults }: OllamaParts,
  table: RouteTable | undefined,
): Promise<DeliveryReport> {
  if (!table) return { pins: delivery.reports() };
  const listing = ollama.tags().catch(() => undefined);
  const tags = (await settledWithin(listing, LIST_WAIT_MS)) ? await listing : undefined;
  const models = tags ? delivery.unpinned(tags) : [];
  const unpinned = models.length > 0 ? models : undefined;
  if (!faults) return { pins: delivery.reports(), unpinned };
  const found = table.routes.flatMap(({ model: { resource, targets } }) =>
    targets.flatMap((target) => {
      const fault = faults.ofModel(target, tags?.get(canonicalName(target.model)) ?? []);
      return fault ? { resource, model: target.model, fault } : [];
    }),
  );
  const pins = delivery.reports().map((pin) => {
    const { fault } = found.find(({ resource, model }) => resource === pin.resource && model === pin.model) ?? {};
    return fault && pin.state === 'Converged' ? { ...pin, state: 'Failed' as const, error: fault } : pin;
  });
  return { pins, refused: found.map(({ model, fault }) => ({ model, ...fault })), unpinned };
}

function readFacts(ollama: OllamaClient, modelInfo: ModelInfoCache, listing: Listing): Promise<unknown> {
  const { name, digest } = listing;
  const check = { model: name, digest, runtime: ANY_RUNTIME, refusesOverflow: true, listing };
  const describe = () => ollama.use((connection) => readCard(connection, name));
  async function confirm(): Promise<void> {
    const rows = (await ollama.tags()).get(canonicalName(name)) ?? [];
    if (!rows.some((row) => sameListing(listing, row))) throw new UpstreamError('drift', `${name} has moved`);
  }
  return modelInfo.readForList(digest, ollama, CARD_WAIT_MS, () =>
    modelInfo.card({ check, session: { describe }, confirm }),
  );
}

/** Where the tag's model would not answer this caller, the version that would stands under its name. `sources` has its own. */
function asServed(
  listed: Tags,
  accepted: Accepted,
  table: RouteTable,
  delivery: OllamaParts['delivery'],
): { tags: Tags; sources: Map<string, string> } {
  const [tags, sources] = [new Map(listed), new Map<string, string>()];
  for (const { model, digests } of table.routes.flatMap(({ model }) => (model.delivery ? model.targets : []))) {
    const name = canonicalName(model);
    const rows = listed.get(name) ?? [];
    const answers = ({ digest }: Listing) => digests?.includes(digest) && allows(accepted, digest);
    const state = delivery.of(model)?.reconciler.state;
    if (rows.length > 0 && rows.every(answers) && !state?.yielding) continue;
    const versions = state?.servable(digests, accepted) ?? [];
    const [version] = versions.flatMap((each) => listed.get(canonicalName(each.name)) ?? []).filter(answers);
    if (!version) continue;
    tags.set(name, [{ ...version, name: rows[0]?.name ?? withTag(model) }]);
    sources.set(name, version.name);
  }
  return { tags, sources };
}
