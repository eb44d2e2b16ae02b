// Judges a request by what the client received, and by what a bare server gave for the digest that it names.
export const VIOLATIONS = {
  wrong: 'completed answers that are not those of the digest they name',
  cutAnswer: 'silently cut answers',
  lost: 'lost requests',
  hung: 'hung requests',
};

/** A key of VIOLATIONS, or a few words for an outcome that is in order. */
export function judge({ texts }, { hung, lost, completed, status, code, text, provenance }) {
  if (hung) return 'hung';
  if (lost) return 'lost';
  if (completed) return !code && text === texts[provenance?.model_digest] ? 'answered' : 'wrong';
  if (status !== 200) return `refused as ${code}`;
  return code ? 'ended in an error frame' : 'cutAnswer';
}
