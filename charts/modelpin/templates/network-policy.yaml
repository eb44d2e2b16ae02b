{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled -}}
# The kubelet's probes need no rule: a pod's own node may always reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: modelpin
  namespace: {{ include "modelpin.namespace" . }}
  labels: {{- include "modelpin.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "modelpin.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: {{ include "modelpin.webhookPort" . }} }
      {{- with $policy.webhookFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $policy.metricsFrom }}
    - ports:
        - {protocol: TCP, port: 8081}
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  egress: {{- concat $policy.apiServer $policy.dns $policy.backends | toYaml | nindent 4 }}
{{- end }}
