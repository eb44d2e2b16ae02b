# Patches for the two Deployments of llama-swap. Each label puts that backend's gate in the pod.
apiVersion: apps/v1
kind: Deployment
metadata: { name: llama-swap-nvidia, namespace: bot }
spec:
  template:
    metadata:
      labels: { modelpin.dev/gate: nvidia }
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: llama-swap-amd, namespace: bot }
spec:
  template:
    metadata:
      labels: { modelpin.dev/gate: amd }
