import { type AuthType, CREDENTIALS_SECRET, credentialKey } from '../table/access.ts';
import type { SecretFile } from '../util/secret-files.ts';
import { UpstreamError } from './error.ts';
import { redact, redactReply } from './redact.ts';

/** The files of `--credentials-dir` by name, as last read. */
export type Credentials = (key: string) => SecretFile | undefined;

/** A call that began before a rotation may still echo the old value. */
const VALUES_KEPT = 3;

/** One backend's credential. Its value is in private fields, so no serialiser can reach it. */
export class Credential {
  readonly #type: AuthType;
  readonly #key: string | undefined;
  readonly #files: Credentials | undefined;
  readonly #source: string;
  #last: { text: string; header: string } | undefined;
  /** Every form of the values that were sent, newest first. */
  #sent: string[][] = [];

  /** `id` is the backend's `namespace/name`. */
  constructor(id: string, type: AuthType, files: Credentials | undefined) {
    this.#type = type;
    this.#key = credentialKey(id);
    this.#files = files;
    this.#source = `key ${this.#key ?? id} of Secret ${CREDENTIALS_SECRET} (--credentials-dir)`;
  }

  /** The value of `Authorization`, or why there is none. */
  header(): string | UpstreamError {
    const file = this.#key === undefined ? undefined : this.#files?.(this.#key);
    if (!file) return this.#missing('is missing');
    if ('problem' in file) return this.#missing(file.problem);
    const { text } = file;
    if (this.#last?.text === text) return this.#last.header;

    const basic = this.#type === 'Basic';
    if (basic && !/^[^\p{Cc}:]*:\P{Cc}*$/u.test(text)) return this.#missing('must be user:password, on one line');
    if (!basic && !/^[!-~]+$/.test(text)) return this.#missing('must be a token alone, in ASCII with no space');
    const value = basic ? Buffer.from(text).toString('base64') : text;
    const forms = basic ? [value, text, text.slice(text.indexOf(':') + 1)] : [value];
    this.#sent = [forms.filter(Boolean), ...this.#sent].slice(0, VALUES_KEPT);
    this.#last = { text, header: `${this.#type} ${value}` };
    return this.#last.header;
  }

  /** A 403 to a prompt may be a gateway's verdict on that prompt, so it earns no backoff. */
  refused(status: number, method: string): UpstreamError {
    return new UpstreamError('credential-refused', `the server refused (${status}) the credential in ${this.#source}`, {
      inputOnly: status === 403 && method === 'POST',
    });
  }

  redact(text: string): string {
    return redact(text, this.#sent.flat());
  }

  redactReply(body: Buffer): Buffer {
    return redactReply(body, this.#sent.flat());
  }

  #missing(problem: string): UpstreamError {
    return new UpstreamError('credential-missing', `${this.#source} ${problem}`);
  }
}
