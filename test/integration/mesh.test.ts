// In a mesh, no answer is called verified if its check may have reached another replica.

import { expect, test } from 'vitest';
import { startGateOn } from '../support/gate.ts';
import { startScripted } from '../support/scripted-ollama.ts';
import { DIGEST, startProxy } from '../support/sidecar.ts';

const clusterIp = ({ url }, plainTcpIn) => ({ address: { kind: 'balanced', url, plainTcpIn } });

test.each([
  ['Istio', undefined, 'set appProtocol: tcp'],
  ['Linkerd', ['Istio'], 'config.linkerd.io/opaque-ports'],
])('under %s, a ClusterIP that is plain TCP in %j gets no prompt', async (mesh, plainTcpIn, remedy) => {
  const ollama = await startScripted();
  const sidecar = await startProxy({ backends: { gpu: clusterIp(ollama, plainTcpIn) } }, { mesh });
  const refused = { status: 503, code: 'pin_mismatch', body: { error: expect.stringContaining(remedy) } };
  expect([
    await sidecar.generate(),
    await sidecar.chat({ stream: true }),
    await sidecar.call('/strict/tiny/api/generate', { model: 'tiny', prompt: 'hello', stream: false }),
  ]).toMatchObject([refused, refused, { status: 503 }]);
  expect(ollama.prompts()).toEqual([]);
});

test('the remedy takes effect with the next table', async () => {
  const ollama = await startScripted();
  const sidecar = await startProxy({ backends: { gpu: clusterIp(ollama) } }, { mesh: 'Istio' });
  expect((await sidecar.generate()).status).toBe(503);
  sidecar.load({ backends: { gpu: clusterIp(ollama, ['Istio']) } });
  expect((await sidecar.generate()).body.inference_provenance).toMatchObject({ model_digest: DIGEST });
});

test('a gate behind a ClusterIP answers, and a replica that has lost its gate does not', async () => {
  const ollama = await startScripted();
  const statusThrough = async (server) => {
    const sidecar = await startProxy({ backends: { gpu: { ...clusterIp(server), gate: {} } } }, { mesh: 'Istio' });
    return (await sidecar.generate()).status;
  };
  expect([await statusThrough(await startGateOn(ollama.url, {})), await statusThrough(ollama)]).toEqual([200, 503]);
});

test('the request goes on to a backend that is one server', async () => {
  const [balanced, single] = [await startScripted(), await startScripted()];
  const backends = { first: { ...clusterIp(balanced), priority: 1 }, second: { url: single.url, priority: 2 } };
  const sidecar = await startProxy({ backends }, { mesh: 'Istio' });
  expect(await sidecar.generate()).toMatchObject({ status: 200, backend: 'second' });
});
