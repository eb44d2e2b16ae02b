import type { Logger } from '../../core/util/log.ts';
import { type Api, hasStatus } from '../kube/api.ts';
import { Cache } from '../kube/cache.ts';
import { WorkQueue } from '../kube/work-queue.ts';
import { CONFIGURATION, SECRET_NAME, secretSource, WEBHOOK_NAME, writeBundle, writeSecret } from './objects.ts';
import { EMPTY_SECRET, rotate } from './rotation.ts';
import { accepted, type KeyPair } from './x509.ts';

const RECHECK_MS = 10 * 60_000;
/** Time for a write to come back through its watch, so that a stale cache does not cause a second certificate. */
const WATCH_LAG_MS = 5000;
/** How long a replica waits for the leader to make it trusted. */
const LEADER_WAIT_MS = 5000;

interface CertificateReconcilerOptions {
  api: Api;
  log: Logger;
  namespace: string;
  /** The name that the API server calls the webhook by. */
  dnsName: string;
  present(pair: KeyPair): void;
}

/**
 * Keeps the API server trusting the webhook. Every replica presents the Secret's certificate, but only once the
 * caBundle covers it. The leader writes the two. So does a replica that is kept waiting: in an upgrade that turns the
 * webhook on, the leader is an old pod that knows of none, and stays until a new one is ready.
 */
export class CertificateReconciler {
  readonly #options: CertificateReconcilerOptions;
  readonly #secrets;
  readonly #configurations = new Cache(CONFIGURATION);
  readonly #queue: WorkQueue;
  #leading = false;
  #leaderOverdue = false;
  #presented: { pem: string; expires: Date } | undefined;
  /** Outlives a deleted Secret, so that the certificate which replicas still present stays trusted. */
  #lastBundle = '';
  #awaitingWatchUntil = 0;

  constructor(options: CertificateReconcilerOptions) {
    this.#options = options;
    this.#secrets = new Cache(secretSource(options.namespace));
    this.#queue = new WorkQueue(() => this.#reconcile(), { workers: 1, log: options.log });
    this.#secrets.subscribe(({ after }) => {
      this.#awaitingWatchUntil = 0;
      this.#lastBundle = after?.contents.bundle || this.#lastBundle;
      this.#changed();
    });
    this.#configurations.subscribe(() => this.#changed());
  }

  /** Whether the API server has ever been able to call this replica. Losing the API server does not undo that. */
  get ready(): boolean {
    return this.#presented !== undefined;
  }

  /** The end of the certificate that this replica presents. */
  get expires(): Date | undefined {
    return this.#presented?.expires;
  }

  lead(): void {
    this.#leading = true;
    this.#changed();
  }

  /** Stops writing. The certificate is still followed. */
  async resign(): Promise<void> {
    await this.#queue.stop();
  }

  async watch(signal: AbortSignal): Promise<void> {
    const { api, log } = this.#options;
    const leaderWait = setTimeout(() => {
      this.#leaderOverdue = true;
      this.#changed();
    }, LEADER_WAIT_MS);
    const caches = [this.#secrets, this.#configurations];
    await Promise.all(caches.map((cache) => cache.watch({ api, log, signal }, () => this.#changed())));
    clearTimeout(leaderWait);
  }

  #changed(): void {
    this.#adopt();
    const writes = this.#leading || (this.#leaderOverdue && !this.ready);
    this.#queue.setPaused(!writes || !this.#secrets.synced || !this.#configurations.synced);
    this.#queue.add(WEBHOOK_NAME);
  }

  #adopt(): void {
    const { dnsName, present, log } = this.#options;
    const pair = this.#secrets.get(SECRET_NAME)?.contents.serving;
    const bundles = this.#configurations.get(WEBHOOK_NAME)?.bundles;
    if (!pair || pair.cert === this.#presented?.pem || !bundles?.length) return;
    const [cert, ...others] = bundles.map((bundle) => accepted(pair, bundle, dnsName, new Date()));
    if (!cert || others.includes(undefined)) return;
    present(pair);
    this.#presented = { pem: pair.cert, expires: cert.validToDate };
    log.info({ expires: cert.validToDate }, 'serving the webhook with a new certificate');
  }

  async #reconcile(): Promise<number> {
    const { api, log, namespace, dnsName } = this.#options;
    if (performance.now() < this.#awaitingWatchUntil) return WATCH_LAG_MS;
    const secret = this.#secrets.get(SECRET_NAME);
    const stored = secret?.contents;
    const contents = await rotate(stored ?? { ...EMPTY_SECRET, bundle: this.#lastBundle }, dnsName, new Date());
    if (contents !== stored) {
      this.#awaitingWatchUntil = performance.now() + WATCH_LAG_MS;
      try {
        await writeSecret(api, namespace, contents, secret?.metadata.resourceVersion);
        log.info({ secret: `${namespace}/${SECRET_NAME}` }, "wrote the webhook's certificate");
      } catch (error) {
        // Another replica was quicker, and the watch will bring its certificate.
        if (!hasStatus(error, 409)) throw error;
      }
      return WATCH_LAG_MS;
    }

    const configuration = this.#configurations.get(WEBHOOK_NAME);
    if (!configuration) log.warn(`waiting for MutatingWebhookConfiguration ${WEBHOOK_NAME}, which the chart installs`);
    else if (configuration.bundles.some((bundle) => bundle !== contents.bundle)) {
      await writeBundle(api, configuration, contents.bundle);
      log.info('wrote the caBundle');
    }
    return RECHECK_MS;
  }
}
