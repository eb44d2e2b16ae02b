{{- $policy := .Values.networkPolicy }}
{{- if and (.Values.frontProxy).enabled $policy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "modelpin.front.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "modelpin.front.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {protocol: TCP, port: 11434}
      {{- with .Values.frontProxy.allowFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- with $policy.metricsFrom }}
    - ports:
        - {protocol: TCP, port: 11433}
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  egress: {{- concat $policy.dns $policy.backends | toYaml | nindent 4 }}
{{- end }}
