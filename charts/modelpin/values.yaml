# One image holds the operator, the sidecar, the gate and the front proxy.
image:
  # Required: no image is published. docs/guides/install.md shows how to build and push yours.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  # As sha256:…; takes the place of the tag.
  digest: ""
  pullPolicy: IfNotPresent

# As [{name: registry}]. Injected pods get them too, so each must exist in every namespace that opts in.
imagePullSecrets: []

# Namespaces whose PinnedModels reach other namespaces. Any other model stays in its own.
sharedNamespaces: []

# Names, *.suffixes, addresses and CIDR ranges that a backend may point at, besides Services that select pods.
allowedHosts: []

# The same for the repositories in a pin's `delivery`, each with an optional :port, as [registry.ollama.ai].
# With none, gates take blobs only from each other.
allowedRegistries: []

# An HTTP proxy for gates' registry traffic, as http://proxy.example.com:3128, with no user or password.
# For a login, name a Secret in the annotation modelpin.dev/gate-registry-proxy-auth of the server's pod.
registryProxy: ""

# The cluster's DNS suffix.
clusterDomain: cluster.local

# How often the operator probes each replica of each backend.
probeInterval: 10s

# The operator's and the front proxy's. A pod sets its sidecar's with the annotation modelpin.dev/log-level.
logLevel: info

# Annotate injected pods when their table changes, so that the kubelet refreshes it at once and not within a minute
# or two. Without it, the operator has no right to patch pods.
stampPods: true
# The most stamps a second, in the whole cluster. A changed table costs two for each pod that mounts it.
stampRate: 50

webhook:
  # Turn off in a cluster that allows no webhook, and add the sidecar with 'modelpin inject'.
  enabled: true
  # The port in the operator's pods. In a private GKE cluster set 10250, which its firewall opens to the API server.
  port: 9443

# One replica leads; all serve the webhook. Pods that opt in cannot be created while none is ready.
replicas: 2

resources:
  requests:
    cpu: 50m
    memory: 192Mi
  limits:
    memory: 512Mi

sidecar:
  # A pod overrides these with the annotations modelpin.dev/cpu-request, memory-request and memory-limit.
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 512Mi
  # More variables for every proxy, as a container's env. OTEL_* turns on tracing: see docs/guides/tracing.md.
  env: []

gate:
  # Of the gate in each pod with the label modelpin.dev/gate. The same annotations override these.
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 512Mi

# One address for the gated models of sharedNamespaces. See docs/guides/front-proxy.md.
frontProxy:
  enabled: false
  replicas: 2
  # How long a replica that is stopping may take to finish its answers.
  drainSeconds: 300
  # Web pages that may call it, as in OLLAMA_ORIGINS.
  allowOrigins: []
  # With networkPolicy.enabled, the NetworkPolicyPeers that may call it. Empty: any.
  allowFrom: []
  resources:
    requests:
      cpu: 50m
      memory: 96Mi
    limits:
      memory: 1Gi
  service:
    type: ClusterIP
    port: 11434
    annotations: {}
  # A gate with `callers: Anyone` serves everyone who can reach this.
  ingress:
    enabled: false
    className: ""
    host: ""
    # Without TLS, keys cross the network in the clear.
    tlsSecretName: ""
    # ingress-nginx would refuse a body over 1 MB, and end a request after a minute of silence.
    annotations:
      nginx.ingress.kubernetes.io/proxy-body-size: "0"
      nginx.ingress.kubernetes.io/proxy-read-timeout: "1800"
  httpRoute:
    enabled: false
    parentRefs: []
    hostnames: []
  podLabels: {}
  podAnnotations: {}
  affinity: {}

crds:
  # Turn off if you apply crds/ yourself. Either way, uninstalling leaves the CRDs and their resources.
  install: true

# Lets the operator and the front proxy work in a namespace that denies traffic by default, and denies them all else.
networkPolicy:
  enabled: false
  # NetworkPolicyPeers that may call the webhook. Empty: any, since the API server's source address varies by cluster.
  webhookFrom: []
  # NetworkPolicyPeers that may scrape their metrics. Empty: none.
  metricsFrom: []
  # The rest are lists of NetworkPolicyEgressRules.
  apiServer:
    - ports:
        - { protocol: TCP, port: 443 }
        - { protocol: TCP, port: 6443 }
  dns:
    - ports:
        - { protocol: UDP, port: 53 }
        - { protocol: TCP, port: 53 }
  # What the operator probes and the front proxy calls: the pods' own ports, not their Services'. Add llama-server's,
  # which is usually 8080, and a rule for each of allowedHosts.
  backends:
    - to:
        - namespaceSelector: {}
      ports:
        - { protocol: TCP, port: 11434 }

# The operator and the sidecars always serve /metrics. These tell a monitoring stack about them.
# See docs/reference/metrics.md.
# Each `labels` is for what that stack selects by, such as {release: kube-prometheus-stack}.
metrics:
  # For the operator, and for sidecars and gates in every namespace. Needs the Prometheus Operator's CRDs.
  podMonitors:
    enabled: false
    interval: 30s
    labels: {}
  # A PrometheusRule. Needs those CRDs too.
  alerts:
    enabled: false
    # The names of alerts to leave out.
    without: []
    labels: {}
  # A ConfigMap, for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

podLabels: {}
podAnnotations: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Default: over nodes and zones, where the cluster has several.
topologySpreadConstraints: []
