// The patterns of --allow-host and --allow-origin. As in OLLAMA_ORIGINS, `*` stands for any text.

export interface PatternKind {
  isValid(pattern: string): boolean;
  /** What to write instead. */
  advice: string;
}

/** No real host or origin is longer, and with few wildcards this bounds the time that a match takes. */
const MAX_LENGTH = 300;
const MAX_WILDCARDS = 3;

const NAME = /[\w*-]+(\.[\w*-]+)*\.?/.source;
const IPV6 = /[\da-f]*:[\da-f]*:[\da-f:.]*/.source;
const HOST = new RegExp(`^(${NAME}|${IPV6}|\\[${IPV6}\\])$`, 'i');
const SCHEME = /[a-z*][a-z\d+.*-]*:\/\//.source;
/** The scheme may be left to a leading wildcard. A last slash is what an address bar gives. */
const ORIGIN = new RegExp(`^(${SCHEME}|(?=\\*))(${NAME}|\\[${IPV6}\\])(:(\\d{1,5}|\\*))?/?$`, 'i');

export const HOST_PATTERN: PatternKind = {
  isValid: (pattern) => isBounded(pattern) && HOST.test(pattern),
  advice: 'a host such as ollama.example.com, *.example.com or *, with no scheme or port',
};

export const ORIGIN_PATTERN: PatternKind = {
  isValid: (pattern) => isBounded(pattern) && ORIGIN.test(pattern),
  advice: 'an origin such as https://chat.example.com, https://*.example.com, chrome-extension://* or *, with no path',
};

/** The matcher takes a host with no port or brackets. */
export function hostMatcher(patterns: readonly string[]): (host: string) => boolean {
  const bare = (host: string) => host.replace(/^\[|[\].]$/g, '');
  const matches = matcher(patterns.map(bare));
  return (host) => matches(bare(host));
}

export function originMatcher(patterns: readonly string[]): (origin: string) => boolean {
  return matcher(
    patterns.flatMap((pattern) => {
      const origin = pattern.replace(/\/$/, '');
      // A browser leaves out its scheme's own port.
      return [origin, origin.replace(/(?<=^http:.*):80$|(?<=^https:.*):443$|:\*$/i, '')];
    }),
  );
}

function isBounded(pattern: string): boolean {
  return pattern.length <= MAX_LENGTH && pattern.split('*').length - 1 <= MAX_WILDCARDS;
}

function matcher(patterns: readonly string[]): (text: string) => boolean {
  const literal = (text: string) => text.replace(/\W/g, '\\$&');
  const all = patterns.map((pattern) => new RegExp(`^${pattern.split('*').map(literal).join('[!-~]*')}$`, 'i'));
  return (text) => text.length <= MAX_LENGTH && all.some((expression) => expression.test(text));
}
