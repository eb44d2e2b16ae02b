import { parseTable } from '../../core/table/table.ts';
import { Endpoint } from '../../proxy/routing/endpoint.ts';
import { RouteTable } from '../../proxy/routing/route-table.ts';
import { tableText } from './sidecar.ts';

/** A route table that dials nothing. A backend needs no address. */
export function routeTable({ backends, ...rest }, previous) {
  const placed = Object.entries(backends).map(([name, spec]) => [
    name,
    spec.address ? spec : { url: `http://${name}`, ...spec },
  ]);
  return new RouteTable(parseTable(tableText({ backends: Object.fromEntries(placed), ...rest })), previous);
}

export const idleEndpoint = () => new Endpoint({ url: 'http://gpu' }, {});
