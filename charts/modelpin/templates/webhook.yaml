{{- define "modelpin.webhook" -}}
admissionReviewVersions: [v1]
clientConfig:
  service: {name: modelpin, namespace: {{ include "modelpin.namespace" . }}, port: 443, path: /inject}
rules:
  - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods], scope: Namespaced}
failurePolicy: Fail
sideEffects: None
reinvocationPolicy: IfNeeded
timeoutSeconds: 10
{{- end }}

{{- /* The operator and the control plane must be able to start while the webhook is down. */}}
{{- define "modelpin.notExempt" -}}
{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ include "modelpin.namespace" . }}]}
{{- end }}

{{- if .Values.webhook.enabled }}
# Three webhooks, because selectors cannot say "or". Only pods that opted in match, and none matches two.
# The operator fills in caBundle, so that this renders the same every time.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: modelpin
  labels: {{- include "modelpin.labels" . | nindent 4 }}
  annotations:
    # AKS would otherwise rewrite each namespaceSelector, which Helm and Argo CD then take for a conflict.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: namespace.inject.modelpin.dev
    namespaceSelector:
      matchExpressions:
        - {{ include "modelpin.notExempt" . }}
        - {key: modelpin.dev/inject, operator: In, values: [enabled]}
    objectSelector:
      matchExpressions:
        - {key: modelpin.dev/inject, operator: NotIn, values: [enabled, disabled]}
        - {key: modelpin.dev/gate, operator: DoesNotExist}
    {{- include "modelpin.webhook" . | nindent 4 }}
  - name: pod.inject.modelpin.dev
    namespaceSelector:
      matchExpressions:
        - {{ include "modelpin.notExempt" . }}
    objectSelector:
      matchExpressions:
        - {key: modelpin.dev/inject, operator: In, values: [enabled]}
        - {key: modelpin.dev/gate, operator: DoesNotExist}
    {{- include "modelpin.webhook" . | nindent 4 }}
  - name: gate.inject.modelpin.dev
    namespaceSelector:
      matchExpressions:
        - {{ include "modelpin.notExempt" . }}
    objectSelector:
      matchExpressions:
        - {key: modelpin.dev/gate, operator: Exists}
    {{- include "modelpin.webhook" . | nindent 4 }}
{{- end }}
