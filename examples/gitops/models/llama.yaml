apiVersion: modelpin.dev/v1alpha1
kind: PinnedModel
metadata:
  name: llama
spec:
  model: llama3.2:3b
  digest: sha256:a80c4f17acd55265feec403c7aef86be0c25983ab279d83f3bcd3abbcb5b8b72
  aliases: [chat-model]
  default: true
  backends:
    - name: ollama
  # Only chat, and the pin's own namespace, may use it. A key may use every pin.
  consumers:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: chat }
  context:
    tokens: 8192
    maxOutputTokens: 2048
  keepAlive: 30m
  # As 'modelpin pin --lock' writes it. The manifest hashes to the digest, and names each blob by its own.
  delivery:
    manifests:
      - '{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json","config":{"mediaType":"application/vnd.docker.container.image.v1+json","digest":"sha256:34bb5ab01051a11372a91f95f3fbbc51173eed8e7f13ec395b9ae9b8bd0e242b","size":561},"layers":[{"mediaType":"application/vnd.ollama.image.model","digest":"sha256:dde5aa3fc5ffc17176b5e8bdc82f587b24b2678c6c66101bf7da77af9f7ccdff","size":2019377376},{"mediaType":"application/vnd.ollama.image.template","digest":"sha256:966de95ca8a62200913e3f8bfbf84c8494536f1b94b49166851e76644e966396","size":1429},{"mediaType":"application/vnd.ollama.image.license","digest":"sha256:fcc5a6bec9daf9b561a68827b67ab6088e1dba9d1fa2a50d7bbcc8384e0a265d","size":7711},{"mediaType":"application/vnd.ollama.image.license","digest":"sha256:a70ff7e570d97baaf4e62ac6e6ad9975e04caa6d900d3742d37698494479e0cd","size":6016},{"mediaType":"application/vnd.ollama.image.params","digest":"sha256:56bb8bd477a519ffa694fc449c2413c6f0e1d3b1c88fa7e3c9d88d3ae49d4dcb","size":96}]}'
    repositories: [registry.ollama.ai/library/llama3.2]
