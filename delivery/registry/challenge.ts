/** One way to log in that a WWW-Authenticate header offers. Its scheme and parameter names are in lower case. */
export interface Challenge {
  scheme: string;
  parameters: Map<string, string>;
}

/** A scheme, or a parameter with a quoted or a bare value. Commas part both challenges and parameters. */
const ITEM = /([^\s,="]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?/g;

export function parseChallenges(header: string): Challenge[] {
  const challenges: Challenge[] = [];
  for (const [, name = '', quoted, bare] of header.matchAll(ITEM)) {
    const value = quoted?.replace(/\\(.)/g, '$1') ?? bare;
    if (value === undefined) challenges.push({ scheme: name.toLowerCase(), parameters: new Map() });
    else challenges.at(-1)?.parameters.set(name.toLowerCase(), value);
  }
  return challenges;
}
