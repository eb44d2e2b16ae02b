// A public interface is described from outside, as lists of facts by subject. A later version may only add to them.

export const distinct = (facts) => [...new Set(facts)].sort();

/** One `path: value` for each leaf. Positions in lists are left out. */
export function leaves(value, path, show = String) {
  if (Array.isArray(value)) return value.flatMap((item) => leaves(item, `${path}[]`, show));
  if (typeof value !== 'object' || value === null) return [`${path}: ${show(value)}`];
  return Object.entries(value).flatMap(([key, item]) => leaves(item, `${path}.${key}`, show));
}

export const shapeOf = (value, path) => distinct(leaves(value, path, (leaf) => (leaf === null ? 'null' : typeof leaf)));

export function describeAnswer({ status, headers, body }) {
  const header = ([name, value]) => {
    if (/^modelpin-(error|error-details|backends?|model|digest|runtime|revision|gate|truncated)$/.test(name))
      return `${name}: ${value}`;
    if (/^(content-type|content-range|x-accel-buffering|access-control-allow-origin)$/.test(name))
      return `${name}: ${value}`;
    return /^(modelpin-|retry-after|location|preference-applied|www-authenticate)/.test(name) ? name : [];
  };
  const verified = body?.inference_provenance?.verified;
  return [
    `status ${status}`,
    ...distinct(Object.entries(headers).flatMap(header)),
    ...(body ? shapeOf(body, 'body') : []),
    ...(verified ? [`verified ${verified}`] : []),
  ];
}

/** By family: its type, and each set of labels. */
export function describeMetrics(page) {
  const families = [...page.matchAll(/^# TYPE (modelpin_\S+) (\S+)$/gm)].map(([, name, type]) => {
    const samples = [...page.matchAll(new RegExp(`^${name}(?:_count)?(?:\\{(.*)\\})? \\S+$`, 'gm'))];
    const names = (labels = '') => distinct([...labels.matchAll(/(\w+)="/g)].map(([, label]) => label));
    const callers = samples.flatMap(([, labels]) => labels?.match(/caller="[^"]*"/) ?? []);
    return [name, [type, ...distinct(samples.map(([, labels]) => `labels {${names(labels)}}`)), ...distinct(callers)]];
  });
  return Object.fromEntries(families);
}

/**
 * What a table tells its reader, entry by entry, whether an entry is plain or `requires` features. Addresses and the
 * cluster's keys differ from run to run.
 */
export function describeTable(name, { version, backends, models, refusals, gate }) {
  const entries = [...models, ...refusals.map((refusal) => refusal.entry ?? refusal)];
  const parts = [
    ['frame', { version, gate }],
    ...Object.entries(backends).map(([id, backend]) => [`backend ${id}`, backend]),
    ...entries.map((entry) => [`pin ${entry.resource}`, entry]),
  ];
  const facts = (part) =>
    distinct(leaves(part, '').map((fact) => fact.replace(/^(.*\.(?:url|issuer|jwks\.\S+)): .*/s, '$1')));
  return Object.fromEntries(parts.map(([subject, part]) => [`${name} ${subject}`, facts(part)]));
}

/**
 * The recorded facts that no longer hold, as `subject: fact`, less the `differences` that were made on purpose. Each
 * of those is a pattern and its reason, and one that explains nothing is returned too.
 */
export function lost(recorded, observed, differences = []) {
  if (Object.keys(recorded).length === 0) throw new Error('nothing was recorded');
  const gone = Object.entries(recorded).flatMap(([subject, facts]) =>
    facts.filter((fact) => !observed[subject]?.includes(fact)).map((fact) => `${subject}: ${fact}`),
  );
  return [
    ...gone.filter((fact) => !differences.some(([pattern]) => pattern.test(fact))),
    ...differences.flatMap(([pattern, why]) =>
      gone.some((fact) => pattern.test(fact)) ? [] : `no difference: ${why}`,
    ),
  ];
}
