{{- define "modelpin.front.selector" -}}
app.kubernetes.io/name: modelpin
app.kubernetes.io/component: front-proxy
{{- end }}

{{/* The name, namespace and labels of each of its objects. */}}
{{- define "modelpin.front.metadata" -}}
name: modelpin-front-proxy
namespace: {{ include "modelpin.namespace" . }}
labels: {{- merge (include "modelpin.front.selector" . | fromYaml) (include "modelpin.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}

{{- define "modelpin.front.memoryMib" -}}
{{- $limit := ((.Values.frontProxy.resources).limits).memory | default "512Mi" | toString }}
{{- if not (regexMatch "^[0-9.]+(Mi|Gi)$" $limit) }}
  {{- fail (printf "frontProxy.resources.limits.memory must be in Mi or Gi, such as 512Mi, and not %s: the heap is sized by it" $limit) }}
{{- end }}
{{- mulf (regexFind "^[0-9.]+" $limit) (ternary 1024 1 (hasSuffix "Gi" $limit)) | int }}
{{- end }}
