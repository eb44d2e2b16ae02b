import * as z from 'zod';

// As much of a pod as injection reads. The result is a patch, so what is not named here is never touched.

const strings = z.record(z.string(), z.string()).nullish();
const named = z.array(z.object({ name: z.string().nullish() })).nullish();

/** A field that only helps to recognise a container. A malformed one is ignored, and left to the API server. */
const hint = <T extends z.ZodType>(schema: T) => schema.optional().catch(undefined);
const words = hint(z.array(z.coerce.string()));

const user = { runAsUser: hint(z.number()), runAsGroup: hint(z.number()), runAsNonRoot: hint(z.boolean()) };
const target = z.object({ port: z.union([z.number(), z.string()]), path: hint(z.string()) });
const probe = hint(z.object({ httpGet: hint(target), tcpSocket: hint(target) }));

const hook = hint(
  z.object({
    exec: hint(z.object({ command: words })),
    httpGet: hint(
      target.extend({
        host: hint(z.string()),
        scheme: hint(z.string()),
        httpHeaders: hint(z.array(z.object({ name: z.string(), value: z.string() }))),
      }),
    ),
    sleep: hint(z.object({ seconds: hint(z.int().min(0).max(999_999)) })),
    tcpSocket: hint(target),
  }),
);

const container = z.object({
  name: z.string(),
  image: hint(z.string()),
  command: words,
  args: words,
  workingDir: hint(z.string()),
  env: hint(z.array(z.object({ name: z.string(), value: hint(z.string()), valueFrom: hint(z.looseObject({})) }))),
  envFrom: hint(z.array(z.looseObject({ prefix: hint(z.string()) }))),
  ports: z
    .array(z.object({ name: hint(z.string()), containerPort: z.number(), protocol: z.string().nullish() }))
    .nullish(),
  volumeMounts: z
    .array(
      z.object({
        name: z.string(),
        mountPath: z.string(),
        subPath: hint(z.string()),
        subPathExpr: hint(z.string()),
        readOnly: hint(z.boolean()),
        mountPropagation: hint(z.string()),
      }),
    )
    .nullish(),
  restartPolicy: hint(z.string()),
  securityContext: hint(z.object(user)),
  lifecycle: hint(z.object({ postStart: hook, preStop: hook })),
  startupProbe: probe,
  livenessProbe: probe,
  readinessProbe: probe,
});

/** The uids of a pod's owners, such as its ReplicaSet. */
export const ownersSchema = hint(z.array(z.object({ uid: z.string() })));

const claim = z.object({ claimName: z.string() });

/** Cut down to their claims. */
export const volumesSchema = z
  .array(z.object({ name: z.string().nullish(), persistentVolumeClaim: hint(claim) }))
  .nullish();

const readOnly = hint(z.boolean());
const present = hint(z.object({}));
const volume = z.object({
  name: z.string().nullish(),
  persistentVolumeClaim: hint(claim.extend({ readOnly })),
  emptyDir: hint(z.object({ medium: hint(z.string()) })),
  csi: hint(z.object({ driver: hint(z.string()), readOnly })),
  nfs: hint(z.object({ readOnly })),
  hostPath: present,
  image: present,
  configMap: present,
  secret: present,
  projected: present,
  downwardAPI: present,
});

/** A Pod, or a workload's pod template. */
export const podSchema = z.object({
  metadata: z.object({ labels: strings, annotations: strings, ownerReferences: ownersSchema }).nullish(),
  spec: z.object({
    hostNetwork: z.boolean().nullish(),
    serviceAccountName: hint(z.string()),
    terminationGracePeriodSeconds: hint(z.int()),
    nodeSelector: strings,
    os: z.object({ name: z.string() }).nullish(),
    securityContext: z
      .object({
        runAsUser: z.number().nullish(),
        runAsGroup: z.number().nullish(),
        runAsNonRoot: user.runAsNonRoot,
        fsGroup: z.unknown().optional(),
        sysctls: named,
      })
      .nullish(),
    initContainers: z.array(container).nullish(),
    containers: z.array(container),
    volumes: z.array(volume).nullish(),
    imagePullSecrets: named,
  }),
});

export type Pod = z.output<typeof podSchema>;
export type Container = z.output<typeof container>;
export type Mount = NonNullable<Container['volumeMounts']>[number];
export type Variable = NonNullable<Container['env']>[number];
export type Volume = z.output<typeof volume>;

export function allContainers({ spec }: Pod): Container[] {
  return [...(spec.initContainers ?? []), ...spec.containers];
}

/** An init container that is no sidecar has ended before the gate starts. */
export function runningContainers({ spec }: Pod): Container[] {
  const sidecars = (spec.initContainers ?? []).filter(({ restartPolicy }) => restartPolicy === 'Always');
  return [...sidecars, ...spec.containers];
}

/** The list of the pod's spec that has this container, and its index there. */
export function placeOf({ spec }: Pod, container: Container): [list: 'initContainers' | 'containers', index: number] {
  const index = spec.initContainers?.indexOf(container) ?? -1;
  return index < 0 ? ['containers', spec.containers.indexOf(container)] : ['initContainers', index];
}

export function tcpPorts({ ports }: Container): number[] {
  return (ports ?? [])
    .filter(({ protocol }) => (protocol ?? 'TCP') === 'TCP')
    .map(({ containerPort }) => containerPort);
}
