{{- $pullSecrets := list }}
{{- range .Values.imagePullSecrets }}
  {{- $pullSecrets = append $pullSecrets .name }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelpin
  namespace: {{ include "modelpin.namespace" . }}
  labels: {{- include "modelpin.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "modelpin.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* No version among these, so that a new chart version alone restarts nothing. */}}
      labels: {{- merge (include "modelpin.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: modelpin
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: operator
          image: {{ include "modelpin.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - operator
            - --namespace={{ .Release.Namespace }}
            - --health-port=8081
            {{- if .Values.webhook.enabled }}
            - --webhook-port={{ include "modelpin.webhookPort" . }}
            {{- end }}
            - --log-level={{ .Values.logLevel }}
            - --cluster-domain={{ .Values.clusterDomain }}
            - --probe-interval={{ .Values.probeInterval }}
            {{- with .Values.sharedNamespaces }}
            - --shared-namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.allowedHosts }}
            - {{ printf "--allowed-hosts=%s" (join "," .) | quote }}
            {{- end }}
            {{- with .Values.allowedRegistries }}
            - {{ printf "--allowed-registries=%s" (join "," .) | quote }}
            {{- end }}
            - --credentials-dir=/etc/modelpin-credentials
            - --sidecar-image={{ include "modelpin.image" . }}
            - --sidecar-pull-policy={{ .Values.image.pullPolicy }}
            {{- with $pullSecrets }}
            - --sidecar-pull-secrets={{ join "," . }}
            {{- end }}
            - {{ printf "--sidecar-resources=%s" (.Values.sidecar.resources | default dict | toJson) | squote }}
            {{- with (.Values.gate).resources }}
            - {{ printf "--gate-resources=%s" (toJson .) | squote }}
            {{- end }}
            {{- with .Values.registryProxy }}
            - {{ printf "--registry-proxy=%s" . | quote }}
            {{- end }}
            {{- with .Values.sidecar.env }}
            {{- /* With each $ doubled, a $(NAME) is left for the sidecar's pod to expand, and not this one. */}}
            - {{ printf "--sidecar-env=%s" (toJson .) | replace "$" "$$" | quote }}
            {{- end }}
            {{- if not .Values.stampPods }}
            - --no-stamp
            {{- else if .Values.stampRate }}
            - --stamp-rate={{ .Values.stampRate }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.name}
            # V8 would otherwise grow its young generation far beyond what the operator uses.
            - name: NODE_OPTIONS
              value: --max-semi-space-size=4
            # DNS lookups get half of these threads, and one that hangs keeps its own.
            - name: UV_THREADPOOL_SIZE
              value: "32"
          ports:
            {{- if .Values.webhook.enabled }}
            - {name: webhook, containerPort: {{ include "modelpin.webhookPort" . }}, protocol: TCP}
            {{- end }}
            - {name: health, containerPort: 8081, protocol: TCP}
          startupProbe:
            httpGet: {path: /livez, port: health}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          # Ready once this replica holds a certificate that the webhook's caBundle trusts.
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "modelpin.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: credentials, mountPath: /etc/modelpin-credentials, readOnly: true}
      volumes:
        - name: credentials
          secret: {secretName: modelpin-credentials, optional: true}
      {{- include "modelpin.scheduling" . | trim | nindent 6 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- include "modelpin.spread" (include "modelpin.selector" .) | trim | nindent 8 }}
        {{- end }}
