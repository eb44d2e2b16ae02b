/** The characters that JSON leaves unescaped, and that YAML refuses or reads as a line break. */
const NOT_YAML = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

/**
 * JSON that means the same as YAML, which is how the API server reads an apply. Characters above U+FFFF stay bare,
 * since YAML has no surrogate escapes. Half of one becomes U+FFFD, as the server would store it.
 */
export function toApiJson(body: object): string {
  const json = JSON.stringify(body, (_, value: unknown) => (typeof value === 'string' ? value.toWellFormed() : value));
  return json.replace(NOT_YAML, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
