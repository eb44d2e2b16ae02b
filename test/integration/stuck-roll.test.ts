import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { compileGateFiles } from '../../cli/manifests/table.ts';
import { parseTable } from '../../core/table/table.ts';
import { startOllama } from '../../scripts/lab/ollama.ts';
import { startRegistry } from '../../scripts/lab/registry.ts';
import { ASK, converged, reported } from '../support/delivery.ts';
import { startGateOn } from '../support/gate.ts';
import { libraryModel, pushModel } from '../support/library-model.ts';
import { backendYaml, folderOf, modelpin, stream } from '../support/manifests.ts';
import { lockedYaml } from '../support/registry.ts';

test('the version on the server still answers after three updates whose weights the registry lacks', async () => {
  const [ollama, registry] = await Promise.all([startOllama(), startRegistry()]);
  onTestFinished(() => Promise.all([ollama.stop(), registry.stop()]));
  const publish = (model) => pushModel(`http://127.0.0.1:${registry.port}`, 'models/tiny', 'latest', model);
  const [first, ...later] = [1, 2, 3, 4].map((seed) => libraryModel(seed));
  await publish(first);
  const pin = lockedYaml('tiny', 'tiny', [first.text], [registry.repository('models/tiny')]);
  const folder = folderOf({ 'a.yaml': stream(backendYaml('gpu', { url: ollama.url }), pin) });
  const gate = await startGateOn(ollama.url, undefined, { store: ollama.store });
  const apply = async () => gate.loadTable(parseTable(await compileGateFiles([folder])));
  await apply();
  await converged(gate, first);

  for (const version of later) {
    await publish({ ...version, blobs: version.blobs.slice(0, 1) });
    expect(await modelpin(['pin', '--update', folder])).toMatchObject({ code: 0, stderr: '' });
    expect(readFileSync(join(folder, 'a.yaml'), 'utf8')).toContain(`digest: sha256:${version.digest}`);
    await apply();
    await reported(gate, ({ digest, error }) => digest === version.digest && error?.reason === 'BlobNotFound');
    const { status, headers } = await gate.generate({ ...ASK, options: { num_predict: 1 } });
    expect([status, headers['modelpin-digest']]).toEqual([200, first.digest]);
  }
});
