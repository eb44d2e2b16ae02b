apiVersion: modelpin.dev/v1alpha1
kind: InferenceBackend
metadata: { name: nvidia, namespace: bot }
spec:
  protocol: LlamaServer
  service: { name: llama-swap-nvidia, port: 8080 }
  gate: {}
  placement: NVIDIA
---
apiVersion: modelpin.dev/v1alpha1
kind: InferenceBackend
metadata: { name: amd, namespace: bot }
spec:
  protocol: LlamaServer
  service: { name: llama-swap-amd, port: 8080 }
  gate: {}
  placement: AMD
  # true switches the card off, and moves every name to its NVIDIA equivalent.
  suspend: false
