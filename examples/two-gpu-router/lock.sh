#!/bin/sh
# Prints the three pins, with locks of your files. Each argument is a path, or hf://ORG/REPO/PATH.
# Each backends[].model below is a model's name in that card's llama-swap.
set -eu
[ $# -eq 5 ] || { echo "usage: $0 TEXT NVIDIA_VISION NVIDIA_PROJECTOR AMD_VISION AMD_PROJECTOR" >&2; exit 2; }

text=$(modelpin pin text --backend nvidia --weights "$1")
nvidia=$(modelpin pin vision --backend nvidia --weights "$2" --projector "$3")
amd=$(modelpin pin vision --backend amd --weights "$4" --projector "$5")

# These take their parts from what `modelpin pin` has printed.
digest() { printf '%s\n' "$1" | sed -n 's/^  digest: //p'; }
delivery() {
  echo 'delivery:'
  echo '    manifests:'
  printf '%s\n' "$@" | sed -n '/^      - |$/,/^        }$/p'
  echo "    repositories: [$(printf '%s\n' "$@" | sed -n 's|^      - hf://|hf://|p' | sort -u | paste -sd, -)]"
}

cat <<EOF
# Both cards have the same file. Equal priorities and weights split the requests evenly.
apiVersion: modelpin.dev/v1alpha1
kind: PinnedModel
metadata: { name: text, namespace: bot }
spec:
  model: text-model
  aliases: [llama3.1, chat]
  digest: $(digest "$text")
  backends:
    - { name: nvidia, model: llama3.1 }
    - { name: amd, model: llama3.1-amd }
  context: { tokens: 8192, maxOutputTokens: 1024 }
  $(delivery "$text")
---
# Each card runs another vision model, and so has a digest of its own.
apiVersion: modelpin.dev/v1alpha1
kind: PinnedModel
metadata: { name: vision, namespace: bot }
spec:
  model: vision-model
  digest: $(digest "$nvidia")
  backends:
    - { name: nvidia, model: minicpm-v }
    - { name: amd, model: moondream-amd, digest: "$(digest "$amd")" }
  context: { tokens: 4096, maxOutputTokens: 512 }
  $(delivery "$nvidia" "$amd")
---
# This name goes to AMD first.
apiVersion: modelpin.dev/v1alpha1
kind: PinnedModel
metadata: { name: background, namespace: bot }
spec:
  model: background-model
  digest: $(digest "$text")
  backends:
    - { name: amd, model: llama3.1-amd, priority: 1 }
    - { name: nvidia, model: llama3.1, priority: 2 }
  context: { tokens: 8192, maxOutputTokens: 1024 }
  $(delivery "$text")
EOF
