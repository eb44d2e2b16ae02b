// The stub on a thread of its own. Large bodies hold the main one for seconds, and a stub there would seem frozen.
import { once } from 'node:events';
import { isMainThread, parentPort, Worker, workerData } from 'node:worker_threads';
import { startStub } from './stub.ts';

export async function startStubThread(options = {}) {
  const floods = new Int32Array(new SharedArrayBuffer(4));
  const worker = new Worker(import.meta.filename, { workerData: { ...options, floods } });
  const [resources] = await once(worker, 'message');
  return {
    resources,
    floods: () => Atomics.load(floods, 0),
    closeIdle: () => worker.postMessage('close idle connections'),
    stop: () => worker.terminate(),
  };
}

if (!isMainThread) {
  const stub = await startStub(workerData);
  parentPort.on('message', stub.closeIdle).postMessage(stub.resources);
}
