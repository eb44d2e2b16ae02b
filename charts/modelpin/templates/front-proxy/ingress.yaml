{{- if and (.Values.frontProxy).enabled ((.Values.frontProxy).ingress).enabled -}}
{{- $ingress := .Values.frontProxy.ingress }}
{{- $host := required "frontProxy.ingress.host is required, such as models.example.com" $ingress.host -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "modelpin.front.metadata" . | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }} }
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: modelpin-front-proxy, port: {name: http} }
{{- end }}
