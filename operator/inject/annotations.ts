import * as z from 'zod';
import { HOST_PATTERN, ORIGIN_PATTERN, type PatternKind } from '../../core/pod/allow-list.ts';
import { REVISION_ANNOTATION } from '../../core/pod/labels.ts';
import { MESH_NAMES } from '../../core/table/mesh.ts';
import { SOCKET_DIRECTORY } from '../../core/table/table.ts';
import { LOG_LEVELS } from '../../core/util/log.ts';
import { clip, splitList } from '../../core/util/text.ts';
import { failed, type Resolved } from '../compile/resources.ts';
import { parseQuantity } from './settings.ts';

const PREFIX = 'modelpin.dev/';
/** Below this, Node itself does not fit. */
const MIN_MEMORY_LIMIT = 128 * 2 ** 20;

// The sidecar is not root, so it cannot count on the ports below 1024.
const port = z
  .string()
  .refine((text) => /^\d+$/.test(text) && Number(text) >= 1024 && Number(text) <= 65535, 'a port from 1024 to 65535')
  .transform(Number);

function quantity(least: number, advice: string): z.ZodOptional<z.ZodString> {
  return z
    .string()
    .refine((text) => parseQuantity(text) >= least, advice)
    .optional();
}

function patterns({ isValid, advice }: PatternKind): z.ZodType<string | undefined> {
  return z
    .string()
    .transform(splitList)
    .refine((all) => all.every(isValid), `a list, with commas, of ${advice}`)
    .transform((all) => all.join(',') || undefined)
    .optional();
}

const secret = z
  .string()
  .regex(/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/, 'the name of a Secret')
  .optional();

const schema = z.object({
  port: port.default(11434),
  'admin-port': port.default(11433),
  prefer: z
    .string()
    .regex(/^[a-z0-9][a-z0-9.-]*$/, 'the name of an InferenceBackend')
    .optional(),
  socket: z
    .string()
    .regex(new RegExp(`^(${SOCKET_DIRECTORY}/)?\\w[\\w.-]{0,80}$`), `a file name, or a path in ${SOCKET_DIRECTORY}/`)
    .transform((name) => (name.startsWith('/') ? name : `${SOCKET_DIRECTORY}/${name}`))
    .optional(),
  mesh: z.enum(MESH_NAMES, MESH_NAMES.join(' or ')).optional(),
  'allow-host': patterns(HOST_PATTERN),
  'allow-origin': patterns(ORIGIN_PATTERN),
  'log-level': z.enum(LOG_LEVELS, `one of ${LOG_LEVELS.join(', ')}`).optional(),
  'cpu-request': quantity(0, 'a quantity such as 50m'),
  'cpu-limit': quantity(0.001, 'a quantity such as 1'),
  'memory-request': quantity(0, 'a quantity such as 128Mi'),
  'memory-limit': quantity(MIN_MEMORY_LIMIT, 'a quantity of at least 128Mi'),
  'gate-container': z.string().min(1, 'the name of a container').optional(),
  'gate-port': z
    .string()
    .refine((text) => /^[1-9]\d*$/.test(text) && Number(text) <= 65535, 'a port from 1 to 65535')
    .transform(Number)
    .optional(),
  'gate-store': z
    .string()
    .regex(/^(none|\/[^$\n]{0,1000})$/, "the path of the models folder in the server's container, or none")
    .optional(),
  'gate-keys': secret,
  'gate-tls': secret,
  'gate-registry-auth': secret,
  'gate-registry-ca': secret,
  'gate-registry-proxy-auth': secret,
});

export type Annotations = z.output<typeof schema>;

/** A pod's annotations, with its namespace's as defaults. */
export function readAnnotations(
  own: Readonly<Record<string, string>>,
  defaults: Readonly<Record<string, string>> = {},
): Resolved<Annotations> {
  const all = { ...defaults, ...own };
  // An empty value is how a pod declines its namespace's default.
  const given = ours(all).filter(([name, value]) => value !== '' || !Object.hasOwn(defaults, PREFIX + name));
  const { data, error } = schema.safeParse(Object.fromEntries(given));
  if (error) {
    const problems = error.issues.map(({ path, message }) => {
      const key = PREFIX + String(path[0]);
      const whose = Object.hasOwn(own, key) ? '' : "the namespace's ";
      return `${whose}annotation ${key} must be ${message}, not ${JSON.stringify(clip(all[key] ?? '', 40))}`;
    });
    return failed('InvalidAnnotation', problems.join('; '));
  }
  if (data.port !== data['admin-port']) return { value: data };
  return failed('InvalidAnnotation', `annotations ${PREFIX}port and ${PREFIX}admin-port must differ`);
}

/** A misspelt annotation would otherwise do nothing, in silence. */
export function unknownAnnotations(all: Readonly<Record<string, string>>): string[] {
  return ours(all)
    .filter(([name]) => !Object.hasOwn(schema.shape, name) && PREFIX + name !== REVISION_ANNOTATION)
    .map(([name]) =>
      name === 'inject' || name === 'gate'
        ? `${PREFIX}${name} is a label; as an annotation it has no effect`
        : `unknown annotation ${PREFIX}${name} has no effect`,
    );
}

function ours(all: Readonly<Record<string, string>>): [name: string, value: string][] {
  return Object.entries(all).flatMap(([key, value]) =>
    key.startsWith(PREFIX) ? [[key.slice(PREFIX.length), value]] : [],
  );
}
