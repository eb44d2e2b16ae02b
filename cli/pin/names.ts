// The names that `pin` gives its resources.
import { canonicalName } from '../../core/table/model-name.ts';
import { isThisMachine } from '../../core/upstream/address-guard.ts';
import { hostAndPort } from '../../core/upstream/dialer.ts';
import { OLLAMA_PORT } from '../../core/util/ports.ts';

/** Each server gets a name of its own, so that pins from several can share a folder. */
export function nameForServer(url: string, { stem, port: usual } = { stem: 'ollama', port: OLLAMA_PORT }): string {
  const { host, port } = hostAndPort(url);
  const isPlain = isThisMachine(host) && !host.includes('.localhost');
  const where = [isPlain ? '' : host, port === usual ? '' : port, new URL(url).pathname].join('-');
  return toObjectName(where.startsWith(stem) ? where : `${stem}-${where}`);
}

export function nameForModel(model: string): string {
  return toObjectName(canonicalName(model).replace(/:latest$/, '')) || 'model';
}

/** A dot is kept only between letters or digits, as in `llama3.2`: no part of a name may start or end otherwise. */
function toObjectName(text: string): string {
  return text
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, (gap) => (gap === '.' ? gap : '-'))
    .slice(-253)
    .replace(/^[-.]|[-.]$/g, '');
}

/** `a:b` and `a-b` are two models, and would be one resource. */
export function unusedName(wanted: string, used: ReadonlySet<string>): string {
  let name = wanted;
  for (let number = 2; used.has(name); number++) name = toObjectName(`${wanted}-${number}`);
  return name;
}
