{{- if and (.Values.frontProxy).enabled ((.Values.frontProxy).httpRoute).enabled -}}
{{- $route := .Values.frontProxy.httpRoute }}
{{- if not $route.parentRefs }}
  {{- fail "frontProxy.httpRoute.parentRefs is required, such as [{name: gateway, namespace: infra}]" }}
{{- end -}}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {{- include "modelpin.front.metadata" . | nindent 2 }}
spec:
  parentRefs: {{- toYaml $route.parentRefs | nindent 4 }}
  {{- with $route.hostnames }}
  hostnames: {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    # The API server's defaults are written out, or Argo CD would report a difference.
    - matches:
        - path: {type: PathPrefix, value: /}
      backendRefs:
        - {group: "", kind: Service, name: modelpin-front-proxy, port: {{ .Values.frontProxy.service.port }}, weight: 1}
      # Each pin has its own timeout. Envoy would end an answer after 15 s.
      timeouts: {request: 0s}
{{- end }}
