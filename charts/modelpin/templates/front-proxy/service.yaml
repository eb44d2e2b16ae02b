{{- if (.Values.frontProxy).enabled -}}
{{- $service := .Values.frontProxy.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "modelpin.front.metadata" . | nindent 2 }}
  {{- with $service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ $service.type }}
  selector: {{- include "modelpin.front.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ $service.port }}, targetPort: http, protocol: TCP, appProtocol: http}
{{- end }}
