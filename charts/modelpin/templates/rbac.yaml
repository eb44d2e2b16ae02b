apiVersion: v1
kind: ServiceAccount
metadata:
  name: modelpin
  namespace: {{ include "modelpin.namespace" . }}
  labels: {{- include "modelpin.labels" . | nindent 4 }}
---
# The operator shows this account's tokens to gates. Bind nothing to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: modelpin-probe
  namespace: {{ include "modelpin.namespace" . }}
  labels: {{- include "modelpin.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
# resourceNames can limit list, watch and create here, because the operator selects by name and creates by applying.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: modelpin
  labels: {{- include "modelpin.labels" . | nindent 4 }}
rules:
  - apiGroups: [modelpin.dev]
    resources: [pinnedmodels, inferencebackends]
    verbs: [list, watch]
  - apiGroups: [modelpin.dev]
    resources: [pinnedmodels/status, inferencebackends/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Who needs a table, and where the backends are.
  - apiGroups: [""]
    resources: [namespaces, pods, services]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  # Each namespace's routing table, and its gates' tables.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [modelpin-routes, modelpin-gates]
    verbs: [list, watch, create, patch, delete]
  {{- if .Values.webhook.enabled }}
  # The policy modelpin-ca-bundle-only narrows this patch.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [modelpin]
    verbs: [list, watch, patch]
  {{- end }}
  {{- if .Values.stampPods }}
  # The policy modelpin-stamp-only narrows this one.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: modelpin
  labels: {{- include "modelpin.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: modelpin}
subjects:
  - {kind: ServiceAccount, name: modelpin, namespace: {{ include "modelpin.namespace" . }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: modelpin
  namespace: {{ include "modelpin.namespace" . }}
  labels: {{- include "modelpin.labels" . | nindent 4 }}
rules:
  {{- if .Values.webhook.enabled }}
  # The webhook's certificate.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [modelpin-webhook]
    verbs: [list, watch, create, patch]
  {{- end }}
  # Tokens for gates that admit no strangers.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [modelpin-probe]
    verbs: [create]
  # Leader election. A plain create carries no name for RBAC to match.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [modelpin]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: modelpin
  namespace: {{ include "modelpin.namespace" . }}
  labels: {{- include "modelpin.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: modelpin}
subjects:
  - {kind: ServiceAccount, name: modelpin, namespace: {{ include "modelpin.namespace" . }}}
