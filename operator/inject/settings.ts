import * as z from 'zod';

const SUFFIXES: Record<string, number> = {
  m: 1e-3,
  '': 1,
  k: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
  Ki: 2 ** 10,
  Mi: 2 ** 20,
  Gi: 2 ** 30,
  Ti: 2 ** 40,
};

/** The number that a Kubernetes quantity such as `250m` or `1Gi` stands for; NaN for anything else. */
export function parseQuantity(text: string): number {
  const [, amount, suffix = ''] = /^(\d+(?:\.\d+)?|\.\d+)(m|[kMGT]|[KMGT]i)?$/.exec(text) ?? [];
  return Number(amount) * (SUFFIXES[suffix] ?? Number.NaN);
}

const quantities = z.record(
  z.string(),
  z
    .union([z.string(), z.number()])
    .transform(String)
    .refine((text) => parseQuantity(text) >= 0, 'must be a quantity such as 100m or 256Mi'),
);

export const resourcesSchema = z.strictObject({ requests: quantities.optional(), limits: quantities.optional() });
export type Resources = z.output<typeof resourcesSchema>;

/** No CPU limit: a throttled proxy adds its wait to every token. */
export const DEFAULT_RESOURCES: Resources = { requests: { cpu: '10m', memory: '64Mi' }, limits: { memory: '512Mi' } };

const fromKey = z.strictObject({ name: z.string().min(1), key: z.string().min(1), optional: z.boolean().optional() });
const variable = z.string().regex(/^[A-Za-z_]\w*$/, 'must be letters, digits and underscores');
const source = z.union([
  z.strictObject({ fieldRef: z.strictObject({ fieldPath: z.string().min(1), apiVersion: z.string().optional() }) }),
  z.strictObject({ secretKeyRef: fromKey }),
  z.strictObject({ configMapKeyRef: fromKey }),
]);

/** A container's `env`. It is checked here, since one bad entry would have every injected pod refused. */
export const envSchema = z.array(
  z
    .strictObject({ name: variable, value: z.string().optional(), valueFrom: source.optional() })
    .refine(
      ({ value, valueFrom }) => (value === undefined) !== (valueFrom === undefined),
      'must have either value or valueFrom',
    ),
);
export type Env = z.output<typeof envSchema>;

/** The settings of every injected sidecar, unless its pod's annotations say otherwise. */
export interface SidecarSettings {
  image: string;
  pullPolicy?: string | undefined;
  /** Names of Secrets, which have to exist in each pod's namespace. */
  pullSecrets?: readonly string[] | undefined;
  resources?: Resources | undefined;
  /** The gate's. All else is the same for it. */
  gateResources?: Resources | undefined;
  /** For gates' registry traffic. */
  registryProxy?: string | undefined;
  env?: Env | undefined;
}
