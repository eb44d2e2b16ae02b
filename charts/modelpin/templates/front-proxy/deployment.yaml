{{- if (.Values.frontProxy).enabled -}}
{{- $front := .Values.frontProxy }}
{{- if not .Values.sharedNamespaces }}
  {{- fail "frontProxy.enabled needs sharedNamespaces: the front proxy serves the gated models of those namespaces, and shows callers' keys to their gates." }}
{{- end }}
{{- $memoryMib := include "modelpin.front.memoryMib" . | int -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "modelpin.front.metadata" . | nindent 2 }}
spec:
  replicas: {{ $front.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "modelpin.front.selector" . | nindent 6 }}
  template:
    metadata:
      {{- /* This label has the operator deliver a routing table to the pod, as it does to a sidecar. */}}
      {{- $labels := merge (include "modelpin.front.selector" . | fromYaml) (dict "modelpin.dev/injected" "true") }}
      labels: {{- merge $labels ($front.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $front.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Besides the drain: five seconds in which it still takes requests, and five to spare.
      terminationGracePeriodSeconds: {{ add $front.drainSeconds 10 }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: front-proxy
          image: {{ include "modelpin.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- /* These flags and the variables below are those of core/pod/node-flags.ts. */}}
          command:
            - node
            - --max-semi-space-size=4
            - --no-parallel-scavenge
            - --no-minor-gc-task
            - --no-memory-reducer
            - --max-old-space-size={{ div (mul $memoryMib 3) 4 }}
            - /app/dist/front-proxy.js
          args:
            - --table=/etc/modelpin/table.json
            - --log-level={{ .Values.logLevel }}
            - --drain-timeout={{ int $front.drainSeconds }}s
            - --max-held-bytes={{ max 4 (div (sub $memoryMib 112) 5) }}Mi
            {{- with $front.allowOrigins }}
            - {{ printf "--allow-origin=%s" (join "," .) | quote }}
            {{- end }}
          env:
            {{- $given := .Values.sidecar.env | default list }}
            {{- $names := list }}
            {{- range $given }}{{ $names = append $names .name }}{{ end }}
            {{- range $name, $value := dict "MALLOC_ARENA_MAX" "1" "MALLOC_MMAP_THRESHOLD_" "32768" "MALLOC_TRIM_THRESHOLD_" "2097152" "UV_THREADPOOL_SIZE" "32" }}
            {{- if not (has $name $names) }}
            - {name: {{ $name }}, value: {{ quote $value }} }
            {{- end }}
            {{- end }}
            {{- with $given }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 11434, protocol: TCP}
            - {name: modelpin-admin, containerPort: 11433, protocol: TCP}
          startupProbe:
            httpGet: {path: /livez, port: modelpin-admin}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /livez, port: modelpin-admin}
            periodSeconds: 20
            timeoutSeconds: 5
          # Ready once it has a table. A gate that is down makes no replica unready.
          readinessProbe:
            httpGet: {path: /readyz, port: modelpin-admin}
            periodSeconds: 2
            timeoutSeconds: 5
          {{- with $front.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- include "modelpin.containerSecurity" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: modelpin-routes, mountPath: /etc/modelpin, readOnly: true}
      volumes:
        - name: modelpin-routes
          configMap: {name: modelpin-routes}
      {{- include "modelpin.scheduling" . | trim | nindent 6 }}
      {{- with $front.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints: {{- include "modelpin.spread" (include "modelpin.front.selector" .) | trim | nindent 8 }}
{{- end }}
