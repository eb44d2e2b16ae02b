#!/bin/sh
# call.sh MODEL [CARD]: one chat request, preferring a card if one is named. The answer's provenance says which served.
set -eu
curl -sS --fail-with-body -H "Modelpin-Prefer: ${2:-}" "${MODELPIN_URL:-http://localhost:11434}/v1/chat/completions" \
  -d "{\"model\": \"$1\", \"max_tokens\": 32, \"messages\": [{\"role\": \"user\", \"content\": \"Hello\"}]}"
echo
