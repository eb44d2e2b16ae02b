import type { AddressInfo } from 'node:net';
import fastify from 'fastify';
import type { Logger } from '../../core/util/log.ts';
import { Tally } from '../../core/util/metrics.ts';
import type { KeyPair } from '../certificates/x509.ts';
import { review, reviewSchema, type WebhookPolicy } from './review.ts';

/** The API server takes requests of up to 3 MiB, and an object grows when it is written as JSON. */
const MAX_REVIEW_BYTES = 8 * 1024 * 1024;

export async function startWebhookServer(listen: { host: string; port: number }, policy: WebhookPolicy, log: Logger) {
  const app = fastify({ https: {}, bodyLimit: MAX_REVIEW_BYTES, requestTimeout: 30_000, forceCloseConnections: true });
  const reviews = new Tally(['injected', 'unchanged', 'denied']);
  let draining = false;

  app.post('/inject', (incoming, reply) => {
    if (draining) reply.header('connection', 'close');
    const request = reviewSchema.safeParse(incoming.body).data?.request;
    if (!request) return reply.code(400).send({ error: 'the body is not an AdmissionReview' });

    const response = review(request, policy);
    const { namespace, uid } = request;
    const { status, warnings = [], patch } = response;
    reviews.add(response.allowed ? (patch === undefined ? 'unchanged' : 'injected') : 'denied');
    log[status || warnings.length > 0 ? 'warn' : 'debug'](
      { namespace, uid, patched: patch !== undefined, denied: status?.message, warnings },
      'reviewed a pod',
    );
    return reply.send({ apiVersion: 'admission.k8s.io/v1', kind: 'AdmissionReview', response: { uid, ...response } });
  });
  await app.listen(listen);

  return {
    port: (app.server.address() as AddressInfo).port,
    reviews,
    /** Sets the certificate for new connections. Until the first call, every handshake fails. */
    present: ({ cert, key }: KeyPair) => app.server.setSecureContext({ cert, key }),
    /** From now on each answer ends its connection, so that the API server's next call goes to another replica. */
    drain() {
      draining = true;
    },
    close: () => app.close(),
  };
}
