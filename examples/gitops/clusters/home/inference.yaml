# The GitRepository flux-system is your own repository: 'flux bootstrap' makes it.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: modelpin
  namespace: flux-system
spec:
  sourceRef: { kind: GitRepository, name: flux-system }
  path: ./modelpin
  prune: true
  interval: 10m
  retryInterval: 1m
  timeout: 10m
  healthChecks:
    - { apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, name: modelpin, namespace: modelpin-system }
---
# After the webhook: a pod that is created before it gets no gate. A new gate is Ready once it has the model.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: ollama
  namespace: flux-system
spec:
  sourceRef: { kind: GitRepository, name: flux-system }
  path: ./ollama
  prune: true
  interval: 10m
  retryInterval: 1m
  timeout: 30m
  dependsOn:
    - name: modelpin
  healthChecks:
    - { apiVersion: apps/v1, kind: StatefulSet, name: ollama, namespace: ai }
---
# Healthy once every replica that answers has the pinned digest. The timeout is for the download: with no progress,
# this fails after two minutes.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: models
  namespace: flux-system
spec:
  sourceRef: { kind: GitRepository, name: flux-system }
  path: ./models
  prune: true
  interval: 10m
  retryInterval: 1m
  timeout: 30m
  # Not on ollama, so that a pin can change while its servers are down. Until namespace ai exists, this is retried.
  dependsOn:
    - name: modelpin
  healthChecks:
    - { apiVersion: modelpin.dev/v1alpha1, kind: InferenceBackend, name: ollama, namespace: ai }
    - { apiVersion: modelpin.dev/v1alpha1, kind: PinnedModel, name: llama, namespace: ai }
---
# After the webhook, too: a pod that is created before it never gets a sidecar.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: app
  namespace: flux-system
spec:
  sourceRef: { kind: GitRepository, name: flux-system }
  path: ./app
  prune: true
  interval: 10m
  retryInterval: 1m
  timeout: 5m
  dependsOn:
    - name: models
  healthChecks:
    - { apiVersion: apps/v1, kind: Deployment, name: chat, namespace: chat }
