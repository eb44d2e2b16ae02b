# Run 'npm run build' first. The bundles are plain JavaScript and nothing here runs, so any machine builds for
# any platform, with no emulation.
ARG NODE_IMAGE=node:24.16.0-slim
FROM ${NODE_IMAGE}

LABEL org.opencontainers.image.title="modelpin" \
      org.opencontainers.image.description="Pinned models and whole prompts for Ollama and llama-server: operator, sidecar and gate"

# package.json tells Node that the bundles are ES modules. The mode overrides the builder's umask.
COPY --chmod=555 package.json /app/
COPY --chmod=555 dist/ /app/dist/

# Numeric, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["node", "/app/dist/modelpin.js"]
