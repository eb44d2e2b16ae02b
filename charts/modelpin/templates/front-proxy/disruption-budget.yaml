{{- if and (.Values.frontProxy).enabled (gt (int (.Values.frontProxy).replicas) 1) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "modelpin.front.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "modelpin.front.selector" . | nindent 6 }}
{{- end }}
