apiVersion: v2
name: modelpin
description: A lockfile for the models of Ollama and llama-server, enforced by a gate in the server's pod and by sidecars in yours
type: application
version: 0.3.0
appVersion: 0.3.0
# For native sidecars and ValidatingAdmissionPolicy. The -0 admits vendors' versions, such as v1.30.2-eks-1552ad0.
kubeVersion: ">=1.30.0-0"
keywords: [ollama, llama.cpp, llm, operator, sidecar]
