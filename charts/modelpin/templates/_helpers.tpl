{{/* A cluster has one release, and the operator finds its objects by name, so every name here is fixed. */}}

{{- define "modelpin.selector" -}}
app.kubernetes.io/name: modelpin
app.kubernetes.io/component: operator
{{- end }}

{{- define "modelpin.labels" -}}
{{ include "modelpin.selector" . }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ include "modelpin.labelValue" .Chart.AppVersion }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ include "modelpin.labelValue" (printf "%s-%s" .Chart.Name .Chart.Version) }}
{{- end }}

{{/* Takes the root context and further labels, such as those that Prometheus or Grafana selects by. */}}
{{- define "modelpin.labelsWith" -}}
{{ merge (include "modelpin.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{/* Flux appends +REVISION to a chart's version, and a label may hold neither a + nor over 63 characters. */}}
{{- define "modelpin.labelValue" -}}
{{ . | replace "+" "_" | trunc 63 | trimAll "-_." | quote }}
{{- end }}

{{- define "modelpin.image" -}}
{{- $image := .Values.image }}
{{- if not $image.repository }}
  {{- fail "image.repository is required, because no modelpin image is published. Build and push one from a checkout (npm run build && docker build --tag REPOSITORY:TAG --push .), then set image.repository and image.tag." }}
{{- else if $image.digest }}
  {{- printf "%s@%s" $image.repository $image.digest }}
{{- else }}
  {{- printf "%s:%s" $image.repository ($image.tag | default .Chart.AppVersion) }}
{{- end }}
{{- end }}

{{- define "modelpin.namespace" -}}
{{- if or (eq .Release.Namespace "default") (hasPrefix "kube-" .Release.Namespace) }}
  {{- fail (printf "modelpin needs a namespace of its own, not %s: no pod in its namespace is ever injected, and its right to write a Secret there reaches that namespace's service accounts. Use --namespace modelpin-system --create-namespace." .Release.Namespace) }}
{{- end }}
{{- .Release.Namespace | quote }}
{{- end }}

{{- define "modelpin.username" -}}
system:serviceaccount:{{ .Release.Namespace }}:modelpin
{{- end }}

{{- /* An upgrade with --reuse-values from a release without this value gets no default from values.yaml. */}}
{{- define "modelpin.webhookPort" -}}
{{ .Values.webhook.port | default 9443 }}
{{- end }}

{{- /* Some runtimes take only the user from the image, and leave the group root. The user is not set here, so that
OpenShift can choose it. */}}
{{- define "modelpin.containerSecurity" -}}
runAsGroup: 65532
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{/* The fields of a pod that the operator and the front proxy share. */}}
{{- define "modelpin.scheduling" -}}
{{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ dict $field . | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{/* Spreads the pods that have these labels over nodes and zones. */}}
{{- define "modelpin.spread" -}}
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ . }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels: {{- $ | nindent 6 }}
  matchLabelKeys: [pod-template-hash]
{{- end }}
{{- end }}
