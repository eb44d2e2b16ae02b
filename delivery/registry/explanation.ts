// What a registry says in the body of an error, made fit for a status, a log and a terminal.
import { redact } from '../../core/upstream/redact.ts';
import { isObject, parseObject } from '../../core/util/json.ts';
import { clip, decodeText } from '../../core/util/text.ts';
import type { Call } from './exchange.ts';

const MARK = '[redacted]';
const MAX_READ_CHARS = 2000;
/** These are modelpin's own, and name what an explanation is likely to be about. */
const PUBLIC_PARAMETERS = ['scope', 'service', 'digest'];
const SHORTEST_SIGNATURE = 6;

export interface Explanation {
  /** The distribution spec's, such as `BLOB_UNKNOWN`. */
  code: string | undefined;
  /** Empty if it said nothing of use. */
  words: string;
}

export function explanationOf(body: Uint8Array, contentType: string, secrets: readonly string[]): Explanation {
  const text = decodeText(body)?.trim() ?? '';
  const json = parseObject(text);
  if (!json) {
    // A page is for a browser, and a storage service's XML repeats the signature of the request.
    const plain = !/html|xml/i.test(contentType) && !/^[<{[]|<\/\w+>|\0/.test(text);
    return { code: undefined, words: plain ? harmless(text, secrets) : '' };
  }
  const errors = [json.errors, json.error].flat().map((error) => (isObject(error) ? error : { message: error }));
  const said = [...errors, json].flatMap(({ message, detail, details, error_description }) => [
    message,
    // Quay and zot give the cause only here.
    isObject(detail) ? (detail.message ?? detail.reason) : detail,
    // Token servers use these.
    details,
    error_description,
  ]);
  const words = new Set(said.filter((each) => typeof each === 'string' && each !== ''));
  const code = errors[0]?.code;
  return {
    code: typeof code === 'string' && /^[A-Z_]{1,40}$/.test(code) && !secrets.includes(code) ? code : undefined,
    words: harmless([...words].join('; '), secrets),
  };
}

/** Those that the call was given, and whatever in its own header and URL may grant access. */
export function secretsOf({ secrets = [], headers, url, label }: Call): string[] {
  const sent = headers?.authorization?.split(' ').slice(1) ?? [];
  const values = [...url.searchParams].flatMap(([name, value]) => (PUBLIC_PARAMETERS.includes(name) ? [] : value));
  // Some content networks sign the path.
  const segments = label ? url.pathname.split('/').filter(({ length }) => length >= 16) : [];
  const signatures = [...values, ...segments].filter(({ length }) => length >= SHORTEST_SIGNATURE);
  return [...new Set([...secrets, ...sent, ...signatures])];
}

/** Also hides what only looks like a secret, such as the signed URL of a request that the registry itself made. */
function harmless(text: string, secrets: readonly string[]): string {
  const visible = text.slice(0, MAX_READ_CHARS).replace(/[\p{Cf}\p{Cs}]/gu, '');
  const forms = secrets.flatMap((secret) => [secret, encodeURIComponent(secret.toWellFormed())]);
  const hidden = redact(visible, forms)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .replace(/(?<=:\/\/)[^\s/]*@/g, '')
    .replace(/\?[^\s"'=]+=[^\s"']*/g, `?${MARK}`)
    .replace(/\beyJ[\w.-]+|(?<!sha256[:-][0-9a-f]*)[A-Za-z0-9+=%]{32,}/g, MARK);
  return clip(hidden.trim());
}
