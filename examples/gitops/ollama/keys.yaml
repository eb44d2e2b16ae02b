# One entry for each caller with no sidecar, such as `laptop`, whose value is its key. Encrypt this file, as with SOPS,
# before you add one. The gates take up a change with no restart.
apiVersion: v1
kind: Secret
metadata:
  name: gate-keys
