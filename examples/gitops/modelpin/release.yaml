apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: modelpin
spec:
  url: https://git.example.com/you/modelpin.git # Placeholder: your copy of modelpin.
  ref:
    tag: v0.3.0 # Placeholder: the tag that you built the image from.
  interval: 1h
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: modelpin
spec:
  interval: 10m
  chart:
    spec:
      sourceRef: { kind: GitRepository, name: modelpin }
      chart: ./charts/modelpin
      # Follow the commit, whether or not the chart's version has changed.
      reconcileStrategy: Revision
  install:
    remediation: { retries: 3 }
  upgrade:
    remediation: { retries: 3 }
  # The chart leaves out the caBundle that the operator writes, so there is nothing to ignore.
  driftDetection: { mode: enabled }
  values:
    image:
      repository: registry.example.com/modelpin # Placeholder: where you pushed the image.
      tag: 0.3.0
    sharedNamespaces: [ai]
    # The hosts that a pin may have its gates download from.
    allowedRegistries: [registry.ollama.ai]
    # Lets the API server call the webhook, and the operator reach the API server and probe Ollama.
    networkPolicy:
      enabled: true
      backends:
        - to:
            - namespaceSelector:
                matchLabels: { kubernetes.io/metadata.name: ai }
              podSelector:
                matchLabels: { app.kubernetes.io/name: ollama }
          ports:
            - { protocol: TCP, port: 11434 }
