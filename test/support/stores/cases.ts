// Random histories of one server: what its user does, and the runs of delivery in between and meanwhile.
import * as fc from 'fast-check';
import { parseManifest } from '../../../core/registry/manifest.ts';
import { blobOf, manifestOf } from '../registry.ts';

export const PINNABLE = ['a:latest', 'b:latest'];
/** No Ollama can load it, and no user makes it. */
export const BROKEN = 5;

/** Six models that share three weights and two licences. `bytes` has every blob, by digest. */
export function library(weightsOf) {
  const bytes = new Map();
  const blob = (mediaType, content) => {
    bytes.set(blobOf(content).digest, content);
    return { ...blobOf(content), mediaType: `application/vnd.${mediaType}` };
  };
  const models = Array.from({ length: BROKEN + 1 }, (_, n) => {
    const config = { model_format: 'gguf', model_family: 'llama', model_type: `${n}M` };
    return parseManifest(
      manifestOf(
        blob('docker.container.image.v1+json', Buffer.from(JSON.stringify(config))),
        blob('ollama.image.model', n === BROKEN ? Buffer.from('no weights at all') : weightsOf(n % 3)),
        blob('ollama.image.license', Buffer.from(`licence ${n % 2}`)),
      ),
    );
  });
  return { models, bytes };
}

const often = (arbitrary, weight) => ({ arbitrary, weight });
const name = fc.oneof(often(fc.constantFrom(...PINNABLE), 3), often(fc.constantFrom('mine:latest', 'own:latest'), 1));
const blob = { model: fc.nat(BROKEN - 1), layer: fc.nat(2) };

const action = fc.oneof(
  often(fc.record({ do: fc.constant('create'), name, model: fc.nat(BROKEN - 1) }), 5),
  often(fc.record({ do: fc.constant('copy'), from: name, name }), 2),
  often(fc.record({ do: fc.constant('remove'), name }), 1),
  often(fc.record({ do: fc.constant('corrupt'), ...blob }), 4),
  often(fc.record({ do: fc.constant('lose'), ...blob }), 1),
  often(fc.record({ do: fc.constant('restart') }), 1),
);

const pin = fc.record({
  model: fc.constantFrom(...PINNABLE),
  accepted: fc.uniqueArray(fc.nat(BROKEN), { minLength: 1, maxLength: 3 }),
  keep: fc.nat(1),
  locked: fc.oneof(often(fc.constant(true), 7), often(fc.constant(false), 1)),
});

const run = fc.record({
  before: fc.array(action, { maxLength: 4 }),
  /** The pins of each table that the process gets. */
  tables: fc.array(fc.array(pin, { minLength: 1, maxLength: 2 }), { minLength: 1, maxLength: 2 }),
  gate: fc.boolean(),
  store: fc.oneof(often(fc.constant(true), 4), often(fc.constant(false), 1)),
  source: fc.oneof(often(fc.constant('sound'), 4), often(fc.constantFrom('none', 'empty', 'lying', 'breaking'), 1)),
  /** The process dies at this change to Ollama, which `lands` or does not. */
  death: fc.option(fc.record({ at: fc.nat(24), lands: fc.boolean() }), { freq: 2 }),
  /** Each comes before that call to Ollama. */
  meanwhile: fc.array(fc.record({ at: fc.nat(80), action }), { maxLength: 3 }),
});

export const anyCase = fc.array(run, { minLength: 1, maxLength: 4 });
