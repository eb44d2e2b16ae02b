import { canonicalName, withTag } from '../../core/table/model-name.ts';
import type { Target } from '../../core/table/table.ts';
import { isRemote, type Listing } from '../../core/upstream/ollama-api.ts';
import type { Route } from '../../proxy/routing/route-table.ts';

/** One of Ollama's rows, under a name that the gate serves it by. */
export interface Row<T extends Listing> {
  name: string;
  listing: T;
  /** Undefined for a model that passes through. */
  route?: Route;
}

export interface Visibility {
  /** Every name that a pin answers to, with the route that a request for it takes. */
  pinned: readonly { name: string; route: Route }[];
  passes(name: string): boolean;
  /** Whether the gate would refuse this model because of its files. `target` is its pin's, if it has one. */
  isRefused(name: string, listings: readonly Listing[], target?: Target): boolean;
}

/** Each name has the rows of the model that would answer to it now, on its pin or not: the reader judges that. */
export function visibleRows<T extends Listing>(
  byName: ReadonlyMap<string, readonly T[]>,
  { pinned, passes, isRefused }: Visibility,
): Row<T>[] {
  const ofPins = pinned.flatMap(({ name, route }) =>
    [...new Map(route.targets.map(({ spec }) => [canonicalName(spec.model), spec]))].flatMap(([target, spec]) => {
      const listings = byName.get(target) ?? [];
      return (isRefused(target, listings, spec) ? [] : listings).map((listing) => ({
        name: target === canonicalName(name) ? listing.name : withTag(name),
        listing,
        route,
      }));
    }),
  );
  const others = [...byName]
    .filter(([name, listings]) => passes(name) && !listings.some(isRemote) && !isRefused(name, listings))
    .flatMap(([, listings]) => listings.map((listing) => ({ name: listing.name, listing })));
  return [...ofPins, ...others];
}
