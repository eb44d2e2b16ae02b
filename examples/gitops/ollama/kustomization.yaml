apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ai
resources:
  - namespace.yaml
  - ../default-deny
  - keys.yaml
  - ollama.yaml
  - network-policy.yaml
